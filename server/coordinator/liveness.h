#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/time/time.h"
#include "common/protocol/machine.h"

namespace tally {

// Whether one peer answers the coordinator's pings. Counting them, and not time, forgives a silence
// in which the coordinator itself stood still.
class Liveness {
 public:
  // Returns the ping's number.
  int64_t Ping(Outbox& out, LinkId link) {
    out.Send(link).mutable_ping()->set_number(++sent_);
    return sent_;
  }
  // `number` is the peer's word, and may be any.
  void OnPong(int64_t number, absl::Time now) {
    answered_ = std::clamp(number, answered_, sent_);
    heard_at_ = now;
  }
  // The peer has said Hello on a new link.
  void Revive(absl::Time now) { OnPong(sent_, now); }

  bool Answered(int64_t number) const { return answered_ >= number; }
  bool silent() const { return sent_ - answered_ >= kMissedPings; }
  double SecondsSinceHeard(absl::Time now) const { return absl::ToDoubleSeconds(now - heard_at_); }

 private:
  static constexpr int64_t kMissedPings = 3;

  int64_t sent_ = 0;
  int64_t answered_ = 0;
  absl::Time heard_at_;
};

}  // namespace tally
