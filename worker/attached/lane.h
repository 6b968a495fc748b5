#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/schedule.h"
#include "proto/lane.pb.h"
#include "worker/attached/lane_process.h"
#include "worker/attached/shared_memory.h"

namespace tally::attached {

// What a lane's process has said of itself.
struct Registered {
  proto::LaneMessage::Registration registration;  // Its plan is resolved, and has `init_sha256`.
  std::vector<Payload> first_weights;
};

// A lane whose engine is an attached program. It speaks the protocol of docs/lanes.md, and replaces
// its process if that crashes, hangs or fails.
class Lane {
 public:
  // What all lanes of a worker share.
  struct Common {
    std::shared_ptr<SharedFile> file;
    // For one slice. By default a minute more than ten times the slowest so far.
    std::optional<absl::Duration> timeout;
    std::function<void(const std::string&)> log;
    std::atomic<bool> cancelled = false;  // Ends every wait.
    std::optional<proto::Plan> plan;      // That of the first lane, which all others must have.
  };

  // Keeps a reference to `common`. With a `socket`, the process is there already, and is the only
  // one that the lane will have.
  Lane(Common& common, int number, LaneProcess::Launch launch, std::optional<int> socket);

  // Waits until its process has registered.
  absl::StatusOr<Registered> Register();

  // The batch is likely to come soon. Any thread may say so, at any time.
  void Expect(const Batch& batch, bool for_evaluation);
  absl::StatusOr<Totals> Train(const SliceTask& task, const SharedVector& weights,
                               SharedVector& gradient);
  absl::StatusOr<Totals> Evaluate(const Batch& batch, const SharedVector& weights);

  // Lets the program go on after its loop, and then waits for its end.
  absl::Status Finish(const SharedVector& weights, bool is_main, std::string_view json);
  absl::Status AwaitExit();

 private:
  using Done = proto::LaneMessage::Done;

  absl::StatusOr<Registered> TryToRegister();
  absl::StatusOr<std::vector<Payload>> TakeFirstWeights();
  absl::StatusOr<proto::LaneMessage> Exchange(std::string_view lines, absl::Duration time);
  // Tries again on a new process, until it is clear that none will do better.
  absl::StatusOr<Done> Order(const std::string& line, std::string_view what);

  absl::Duration TimeAllowed() const;
  void Replace(const absl::Status& cause);

  Common& common_;
  const int number_;
  LaneProcess::Launch launch_;
  const bool replaceable_;
  std::unique_ptr<LaneProcess> process_;
  std::optional<Layout> layout_;
  std::optional<Schedule> schedule_;
  bool is_warm_ = false;  // The process has computed a slice.
  std::optional<absl::Duration> first_slice_;
  absl::Duration slowest_;

  std::mutex mutex_;
  std::string expected_;  // Lines that go out with the next order.
};

// The lane as an engine. Keeps a reference to it.
std::unique_ptr<Engine> EngineOf(Lane& lane);

}  // namespace tally::attached
