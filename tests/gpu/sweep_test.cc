#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cluster/launch/daemons.h"
#include "common/base/errors.h"
#include "cuda/backend.h"
#include "tests/gpu/stand_in/rack.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/simulator/cluster.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

// Where the slices of two variants meet. Each waits there until the other has begun.
class Meeting {
 public:
  void Arrive(Step step) {
    std::unique_lock lock(mutex_);
    ++arrivals_[step];
    changed_.notify_all();
    if (missed_ ||
        !changed_.wait_for(lock, std::chrono::seconds(20), [&] { return arrivals_[step] == 2; }))
      missed_ = true;
  }
  void Note(int part, int gpu) {
    const std::scoped_lock lock(mutex_);
    places_.emplace(part, gpu);
  }

  size_t steps() const { return arrivals_.size(); }
  bool missed() const { return missed_; }
  const std::set<std::pair<int, int>>& places() const { return places_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Step, int> arrivals_;
  std::set<std::pair<int, int>> places_;
  bool missed_ = false;
};

struct Punctual final : Engine {
  Punctual(std::unique_ptr<Engine> engine, int part, Meeting& meeting)
      : engine(std::move(engine)), part(part), meeting(meeting) {}

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override {
    if (task.step > Step(0)) meeting.Arrive(task.step);  // The probes come one after the other.
    absl::StatusOr<Totals> totals = engine->Train(task, weights, gradient);
    meeting.Note(part, cuda::stand_in::Rack::Current());
    return totals;
  }
  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> outputs) override {
    return engine->Evaluate(batch, weights, outputs);
  }

  std::unique_ptr<Engine> engine;
  int part;
  Meeting& meeting;
};

struct Watched final : Backend {
  Watched(const cuda::Api& api, Meeting& meeting) : gpus(api, {0, 1}), meeting(meeting) {}

  absl::StatusOr<CompiledModel> Compile(const Graph& graph,
                                        const CompileOptions& options) const override {
    ASSIGN_OR_RETURN(CompiledModel compiled, gpus.Compile(graph, options));
    for (auto& lane : compiled.engines)
      lane = std::make_unique<Punctual>(std::move(lane), options.part, meeting);
    return compiled;
  }

  CudaBackend gpus;
  Meeting& meeting;
};

struct Silent final : Reporter {
  void Log(const std::string& /*line*/) override {}
  void Progress(const proto::JobStatus& /*status*/) override {}
};

TEST(Sweep, RunsAVariantOnEachGpuAtOnceWithOneSliceAStepAndNoExchange) {
  cuda::Api api = cuda::stand_in::Table();
  api.nccl = absl::NotFoundError("nothing may cross GPUs");
  Meeting meeting;
  const Device device{
      .backend = std::make_unique<Watched>(api, meeting), .lanes = 2, .cores = 2, .threads = 3};
  RunStore store(FileSystem::Real(), TestFolder() / "run");
  Silent silent;
  PreparedJob job = simulator::SmallJob(
      {"batch={global: 4, slice: 4}", "steps=6", "sweep={grid: {seed: [1, 2]}}"});
  ASSERT_EQ(ReplayInProcess(std::move(job), {}, store, device, silent), absl::OkStatus());
  EXPECT_EQ(meeting.steps(), 5);
  EXPECT_FALSE(meeting.missed());
  EXPECT_THAT(meeting.places(), ::testing::ElementsAre(std::pair(0, 0), std::pair(1, 1)));
}

}  // namespace
}  // namespace tally
