#pragma once

#include <string>
#include <utility>

#include "common/protocol/machine.h"

namespace tally {

// Stands in for the coordinator of a job that was done before this process started. For a while it
// tells everyone so, so that daemons which are started again all exit with 0.
class FinishedJob final : public Machine {
 public:
  FinishedJob(proto::JobStatus status, absl::Duration linger)
      : status_(std::move(status)), linger_(linger) {}

 private:
  void OnStarted() override { out().WakeAt(now() + linger_); }
  void OnTick() override { out().Finish(absl::OkStatus()); }
  void OnInterrupted() override { OnTick(); }
  void OnLinkUp(LinkId /*link*/) override {}
  void OnLinkDown(LinkId /*link*/, const std::string& /*reason*/) override {}
  void OnBadMessage(LinkId /*link*/, const absl::Status& /*error*/) override {}
  void Advance() override {}

  absl::Status OnMessage(LinkId link, Message message) override {
    if (message.header.has_status_request() || message.header.has_stop_request()) {
      proto::JobStatus& status = *out().Send(link).mutable_status() = status_;
      if (!message.header.status_request().curves()) status.clear_curves();
    } else if (message.header.has_hello()) {
      out().SendEnd(link, absl::OkStatus());
    } else {
      out().SendEnd(link, absl::FailedPreconditionError("the job is done; ask its folder instead"));
    }
    out().Close(link);
    return absl::OkStatus();
  }

  const proto::JobStatus status_;
  const absl::Duration linger_;
};

}  // namespace tally
