#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/protocol/schedule.h"
#include "proto/lane.pb.h"
#include "proto/link.pb.h"
#include "worker/attached/captured_graphs.h"
#include "worker/attached/determinism_warnings.h"
#include "worker/attached/lookups.h"
#include "worker/attached/loop_states.h"
#include "worker/attached/program_process.h"
#include "worker/attached/shared_memory.h"
#include "worker/attached/unknown_fields.h"
#include "worker/workload.h"

namespace tally::attached {

// What a lane's process has said of itself.
struct Registered {
  proto::LaneMessage::Registration registration;  // Its plan is resolved, and has `init_sha256`.
  std::vector<Payload> first_weights;
  Floats first_floats;  // Where those lie.
};

// The end of one of a program's jobs, as its lanes are told it.
struct Ending {
  Layout layout;
  bool takes_state;
  proto::Result result;
  SharedVector weights;
  std::optional<SharedVector> ema;
  std::optional<SharedFile::Region> tables;  // The rows of the bounded ones, end to end.
};

// Drives one lane of an attached program. It speaks the protocol of docs/lanes.md, and replaces the
// lane's process if that crashes, hangs or fails. Once it has registered, any thread may call it; a
// call that needs an answer waits for its turn.
class Driver {
 public:
  // What all lanes of a worker share.
  struct Common {
    std::shared_ptr<SharedFile> file;
    std::optional<CapturedGraphs> graphs;
    // For one slice. By default a minute more than ten times the slowest so far.
    std::optional<absl::Duration> timeout;
    std::function<void(const std::string&)> log;
    std::atomic<bool> cancelled = false;  // Ends every wait.
    // That of the first lane, with which all others must agree.
    std::optional<proto::LaneMessage::Registration> first;
    DeterminismWarnings warnings;  // That have come up in slices.
    LoopStates states;
    std::shared_ptr<RowRequests> row_requests;  // Of the present job, if it has embedding tables.
    UnknownFields unknown_fields;
    std::vector<Ending> earlier_jobs;  // A new process skips through these.
  };

  // A gradient that a process of the lane keeps, and that is lost with it.
  struct Sum {
    int64_t number;
    int64_t process;  // How many the lane had before.
  };

  // Keeps a reference to `common`. With a `socket`, the process is there already, and is the only
  // one that the lane will have.
  Driver(Common& common, int number, ProgramProcess::Launch launch, std::optional<int> socket);

  // Waits until its process has registered.
  absl::StatusOr<Registered> Register();

  // The batch is likely to come soon.
  void Expect(const Batch& batch, bool for_evaluation);
  absl::StatusOr<Totals> Train(const SliceTask& task, const SharedVector& weights,
                               SharedVector& gradient) {
    return Train(task, StateOf(task.step), weights, gradient);
  }
  // Its `rows` are by default those of the task's step, from the servers.
  absl::StatusOr<Totals> Train(const SliceTask& task, const LoopState& state,
                               const SharedVector& weights, SharedVector& gradient,
                               std::shared_ptr<RowsOfOrder> rows = nullptr);
  // What the latest slice that has been asked for a `table_gradient` has looked up; or null.
  std::shared_ptr<RowsOfOrder> TakeRows();
  LoopState StateOf(Step step) const { return common_.states.Of(step); }
  // Has the job report `reproducible: false`, or fails if it requires otherwise.
  absl::Status Warn(std::string warning);
  // Has the program look at its variables, just after a slice. If it has computed that `again`, it
  // names those that differ from the time before, or refuses them. Without `audits` it names none.
  absl::StatusOr<proto::LaneMessage::Done> Audit(bool again);
  absl::StatusOr<Totals> Evaluate(const Batch& batch, const SharedVector& weights);
  // Of the latest evaluation: what its hooks are to get back.
  Payload TakeOutputs();
  absl::StatusOr<proto::Decision> RunHooks(const HookCall& call, uint64_t seed,
                                           const SharedVector& weights);

  // For a program that has registered `sums`. This is Train, with the result left in the process.
  absl::StatusOr<std::pair<Totals, Sum>> Keep(const SliceTask& task, const SharedVector& weights);
  // left += right. False if either is lost.
  bool Add(Sum left, Sum right);
  // DataLoss if it is lost.
  absl::Status Write(Sum sum, SharedVector& gradient);
  void Drop(Sum sum);

  // Lets the program go on after its loop. Returns once it has ended, or, with true, once it has
  // another job for Register to take.
  absl::StatusOr<bool> Finish(const Ending& ending, bool is_main);

 private:
  using Done = proto::LaneMessage::Done;

  absl::StatusOr<Registered> TryToRegister();
  // Waits for a registration, unless one has come, and resolves its plan.
  absl::StatusOr<proto::LaneMessage::Registration> TakeRegistration();
  absl::Status Skip(const Ending& job);
  absl::Status TakeFirstWeights(const Layout& layout, Registered& registered);
  absl::StatusOr<bool> AwaitExitOrJob();
  // The line that replies to it.
  std::string Reply(const proto::Request& request);
  proto::Reply LookUp(const Lookups& lookups);
  // Null without embedding tables.
  std::shared_ptr<RowsOfOrder> RowsFromServers(Version version, bool training) const;
  // Order, for one during which the lane may look up `rows`. DataLoss if those are gone.
  absl::StatusOr<Done> OrderWithRows(const std::string& line, std::string_view what,
                                     std::shared_ptr<RowsOfOrder> rows);
  // Returns the next message that is no request. `time` is for each.
  absl::StatusOr<proto::LaneMessage> Exchange(std::string_view lines, absl::Duration time);
  absl::Status TakeWarnings(const proto::LaneMessage& message);
  // Tries again on a new process, until it is clear that none will do better, or the sum that it
  // `needs` is lost. The caller holds `turn_`.
  absl::StatusOr<Done> Order(const std::string& line, std::string_view what,
                             std::optional<Sum> needs = std::nullopt);
  // Gives a `train` or a `keep`.
  absl::StatusOr<Totals> Compute(std::string_view order, const SliceTask& task,
                                 const LoopState& state, const SharedVector& weights,
                                 int64_t target, std::shared_ptr<RowsOfOrder> rows = nullptr);
  absl::Duration TimeAllowed() const;
  void Replace(const absl::Status& cause);

  Common& common_;
  const int number_;
  ProgramProcess::Launch launch_;
  const bool replaceable_;

  std::mutex turn_;
  std::unique_ptr<ProgramProcess> process_;
  std::optional<Layout> layout_;
  std::optional<Schedule> schedule_;
  bool is_warm_ = false;  // The process has computed a slice.
  std::optional<absl::Duration> first_slice_;
  absl::Duration slowest_;
  bool in_hooks_ = false;  // They may take far longer than a slice.
  int64_t last_sum_ = 0;
  Payload outputs_;
  std::shared_ptr<RowsOfOrder> rows_;  // Of the order in hand.
  std::shared_ptr<RowsOfOrder> latest_rows_;
  std::optional<proto::LaneMessage> next_job_;

  std::mutex mutex_;
  std::string queued_;    // Orders without an answer, which go out with the next that has one.
  int64_t replaced_ = 0;  // Processes. It changes only under both locks.
};

// The lane as an engine. Keeps a reference to it.
std::unique_ptr<Engine> EngineOf(Driver& driver);

}  // namespace tally::attached
