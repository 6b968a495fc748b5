#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "common/protocol/machine.h"

namespace tally {

// Keeps one dialled link alive for a machine, which passes its link and tick events on.
// It dials again after a break, says what it waits for, and finishes the machine with an error
// when the peer has been out of reach for `patience`.
//
// The coordinator has a heartbeat, so a link to it that falls silent is dialled again too. Its host
// may be gone without a word, and its name may by now stand for another.
class Uplink {
 public:
  // Dials at once. `name` is for messages: "server 0".
  Uplink(Outbox& out, std::string_view name, Peer peer, absl::Duration patience);

  bool up() const { return up_; }
  bool Owns(LinkId link) const { return link_ == link; }
  const std::string& description() const { return description_; }

  // These need the link to be up.
  proto::Header& Send(Payload data = {}) { return out_->Send(link_, std::move(data)); }
  void SendEnd(const absl::Status& status) { out_->SendEnd(link_, status); }

  void OnUp();
  // The peer has spoken. Until it does, a link that is up may be one that is always dropped.
  void OnHeard();
  void OnDown(const std::string& reason);
  void OnTick();
  // Gives the peer up for good.
  void Close() { out_->Close(link_); }

 private:
  void CheckSilence();

  Outbox* out_;
  Peer peer_;
  std::string description_;
  absl::Duration patience_;

  LinkId link_;
  bool up_ = false;
  std::optional<absl::Time> lost_since_;
  absl::Time redial_at_ = absl::InfiniteFuture();
  absl::Time report_at_;
  absl::Time check_at_ = absl::InfiniteFuture();
  int silent_checks_ = 0;
  std::string last_reason_ = "no answer";
};

}  // namespace tally
