#pragma once

#include <string>
#include <utility>

#include "common/protocol/machine.h"

namespace tally {

// Tells server 0 that an attached program has no further job. It tries only once, since another
// worker has often said so first, and the server has gone.
class ProgramEnded final : public Machine {
 public:
  explicit ProgramEnded(std::string coordinator) : coordinator_(std::move(coordinator)) {}

 private:
  static constexpr absl::Duration kPatience = absl::Seconds(10);

  void OnStarted() override {
    out().Dial({Peer::Role::kCoordinator, coordinator_});
    out().WakeAt(now() + kPatience);
  }
  void OnTick() override { out().Finish(absl::OkStatus()); }
  void OnInterrupted() override { OnTick(); }
  void OnLinkUp(LinkId link) override { out().Send(link).mutable_program_ended(); }
  void OnLinkDown(LinkId /*link*/, const std::string& /*reason*/) override { OnTick(); }
  absl::Status OnMessage(LinkId /*link*/, Message /*message*/) override { return absl::OkStatus(); }
  void OnBadMessage(LinkId /*link*/, const absl::Status& /*error*/) override {}
  void Advance() override {}

  const std::string coordinator_;
};

}  // namespace tally
