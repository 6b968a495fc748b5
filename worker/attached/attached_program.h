#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "worker/attached/driver.h"
#include "worker/attached/first_slice.h"
#include "worker/attached/fixed_lanes.h"
#include "worker/worker.h"

namespace tally::attached {

// A worker's attached program: a process for each lane, from their start to their exit.
class AttachedProgram {
 public:
  enum class Shown : uint8_t { kNone, kMain, kAll };

  struct Options {
    std::vector<std::string> command;
    // In place of that: the socket and the shared file of a program that has started this process.
    std::optional<std::array<int, 2>> inherited;
    std::string out;  // The run's folder, if it is known here.
    Capacity capacity;
    // What CUDA_VISIBLE_DEVICES is for each lane, in turn. If empty, they see no GPU.
    std::vector<std::string> gpus;
    CapturedGraphs::MakeBackend make_backend;  // For the graphs that it captures.
    Shown shown = Shown::kMain;
    std::array<int, 2> output = {1, 2};
    std::optional<absl::Duration> timeout;  // See Driver::Common.
    std::function<void(const std::string&)> log;
  };

  // Returns once the first lane has registered, and has tried the first slice. The others start
  // only then, so whatever the program downloads or caches is fetched once.
  static absl::StatusOr<std::unique_ptr<AttachedProgram>> Start(Options options);

  int lanes() const { return static_cast<int>(drivers_.size()); }
  // The program must outlive the worker and its tasks.
  Worker::Attachment Attach();

  // Once the worker has ended. Unless the job is done, every lane's present call returns at once.
  void Abandon() {
    if (!has_result_) common_.cancelled = true;
    if (common_.row_requests != nullptr) common_.row_requests->Close();
  }
  // Once the worker has ended: gives the lanes the job's model, if it has come, and waits for them
  // to exit, or for `interrupted` to say that they are not to be waited for. If they go on to
  // another job instead, it returns true, and all is as after Start.
  absl::StatusOr<bool> Finish(absl::FunctionRef<bool()> interrupted);

  // How many jobs it has finished before the present one.
  int stage() const { return static_cast<int>(common_.earlier_jobs.size()); }
  bool has_result() const { return has_result_; }
  // Whether the servers wait to hear if there is another job.
  bool may_continue() const { return first_.registration.plan().program().may_continue(); }

 private:
  explicit AttachedProgram(Options options) : options_(std::move(options)) {}

  absl::Status BeginJob();
  void AddDriver();
  // From a safetensors file. `tables` gets the rows of any bounded embedding tables.
  absl::StatusOr<SharedVector> Unpack(Payload file,
                                      std::optional<SharedFile::Region>* tables = nullptr);
  absl::StatusOr<bool> EndJob(const Ending& ending);
  Audits MakeAudits();
  absl::StatusOr<FirstSlice> ComputeFirstSlice();
  absl::StatusOr<std::unique_ptr<Workload>> Open();
  void FixLanes(Workload& workload);
  CompiledModel MakeModel(const Workload& workload);
  void Load(const Workload& workload, SliceKey key, Batch& batch) const;
  // Has the other lanes compute the first slice too, and from then on has each audit itself.
  absl::Status CompareLanes(Workload& workload);
  // Calls `work` with every lane's number, all at once. Returns the first error.
  absl::Status OnEveryLane(absl::FunctionRef<absl::Status(int)> work);

  const Options options_;
  Driver::Common common_;
  std::deque<Driver> drivers_;
  Registered first_;
  std::unique_ptr<Workload> workload_;  // Until it is opened.
  std::optional<Layout> layout_;
  Step end_;
  std::optional<SharedMemory> memory_;
  KeptSlice first_inputs_;
  // A failure waits for Open, so that the servers hear of it.
  absl::StatusOr<FirstSlice> first_slice_;
  std::optional<FixedLanes> fixed_lanes_;

  std::atomic<bool> has_result_ = false;
  proto::Result result_;
  Payload model_;  // These two are safetensors files.
  Payload ema_;
};

}  // namespace tally::attached
