#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tests/simulator/cluster.h"
#include "tests/simulator/toy_backend.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

const ToyBackend kToy;

int64_t SlicesLoaded(const std::vector<std::string>& assignments, int lanes) {
  const PreparedJob job = SmallJob(assignments);
  Cluster cluster(job, kToy, 1, {});
  cluster.StartServers();
  const World::Process& worker = cluster.StartWorker(lanes);
  EXPECT_TRUE(cluster.RunUntil([&] { return worker.outcome.has_value(); }));
  EXPECT_TRUE(cluster.Done());
  return worker.loads;
}

TEST(Sweep, ReadsAndAugmentsEachExampleOncePerEpochWhateverTheVariants) {
  // 31 examples make 16 slices, and loading is the only place where they are augmented.
  for (const int lanes : {1, 3}) {
    for (const char* sweep : {"sweep=", "sweep={grid: {seed: [1, 2]}}",
                              "sweep={grid: {seed: [1, 2, 3, 4, 5, 6, 7]}}"}) {
      EXPECT_EQ(SlicesLoaded({"epochs=3", "data.eval=", sweep}, lanes), 3 * 16) << sweep;
    }
  }
}

// Counts the slices that a back end computes.
class Counting final : public Backend {
 public:
  absl::StatusOr<CompiledModel> Compile(const Graph& graph,
                                        const CompileOptions& options) const override {
    CompiledModel compiled = Must(kToy.Compile(graph, options));
    for (auto& lane : compiled.engines)
      lane = std::make_unique<Counter>(std::move(lane), slices[options.part]);
    return compiled;
  }

  mutable std::map<int, int> slices;  // By part.

 private:
  struct Counter final : Engine {
    Counter(std::unique_ptr<Engine> engine, int& count) : engine(std::move(engine)), count(count) {}
    absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                                 Buffer& gradient) override {
      ++count;
      return engine->Train(task, weights, gradient);
    }
    absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                    absl::Span<float> outputs) override {
      return engine->Evaluate(batch, weights, outputs);
    }
    std::unique_ptr<Engine> engine;
    int& count;
  };
};

TEST(Sweep, AHalvedVariantIsComputedForAtMostOneStepMore) {
  const Counting counting;
  Undisturbed(SmallJob({"epochs=4", "sweep={grid: {seed: [1, 2]}, halving: {}, rank_by: loss}"}),
              counting);
  const auto [halved, winner] = std::minmax(counting.slices[0], counting.slices[1]);
  EXPECT_EQ(winner, 1 + 4 * 16);  // With the probe.
  EXPECT_LE(halved, 1 + 16 + 7);
}

}  // namespace
}  // namespace tally::simulator
