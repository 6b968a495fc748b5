#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/protocol/machine.h"
#include "job/prepared_job.h"
#include "server/store/checkpoint_files.h"

namespace tally {

// A job that has passed every check, and where it goes on from.
struct OpenJob {
  PreparedJob job;
  FoundCheckpoints checkpoints;
};

// Keeps the peers of a coordinator that has no job yet, until the first worker with an attached
// program has registered one.
class Registrar {
 public:
  // Takes a plan and its first weights. There are none if the worker is part way through the run
  // already. It is called in a disk task.
  using Opener = std::function<absl::StatusOr<OpenJob>(proto::Plan, std::vector<Payload>)>;

  Registrar(Outbox& out, Opener open) : out_(out), open_(std::move(open)) {}

  // After an error, the peer is to be refused.
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  absl::Status OnMessage(LinkId link, Message message);
  void OnLinkDown(LinkId link);
  void Heartbeat();
  void Advance();

  // Once it is open, or has failed to.
  std::optional<absl::StatusOr<OpenJob>> TakeJob() { return std::exchange(job_, std::nullopt); }
  // All who wait, with what they have said.
  const std::map<LinkId, proto::Hello>& guests() const { return guests_; }

 private:
  struct Enrolment {
    LinkId link;
    Layout layout;
    std::vector<Payload> weights;
    int silent_beats = 0;
  };

  void Open(proto::Plan plan, std::vector<Payload> weights);

  Outbox& out_;
  const Opener open_;
  std::map<LinkId, proto::Hello> guests_;
  std::optional<Enrolment> enrolment_;
  bool opening_ = false;
  std::optional<absl::StatusOr<OpenJob>> job_;
};

}  // namespace tally
