#pragma once

#include <deque>
#include <string>
#include <utility>

#include "common/protocol/machine.h"

namespace tally {

// What has happened to the cluster. Each event goes to the log, and the latest to the status.
class EventLog {
 public:
  explicit EventLog(Outbox& out) : out_(out) {}

  template <typename... Pieces>
  void Note(const Pieces&... pieces) {
    if (events_.size() == kKept) events_.pop_front();
    out_.Log(events_.emplace_back(out_.now(), absl::StrCat(pieces...)).second);
  }

  void Describe(proto::JobStatus& status) const {
    for (const auto& [time, text] : events_) {
      proto::JobEvent& event = *status.add_events();
      event.set_seconds_ago(absl::ToDoubleSeconds(out_.now() - time));
      event.set_text(text);
    }
  }

 private:
  static constexpr size_t kKept = 20;

  Outbox& out_;
  std::deque<std::pair<absl::Time, std::string>> events_;
};

}  // namespace tally
