#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "common/machine.h"

namespace tally {

// Hosts machines on one thread and on virtual time, in an order drawn from a seed. Only the order
// within each link, and of saves, is kept.
class ShuffledHost {
 public:
  explicit ShuffledHost(uint64_t seed) : random_(seed) {}

  // Others dial it by `peer`, if that is given. Returns its number.
  int Add(std::unique_ptr<Machine> machine, std::optional<Peer> peer = std::nullopt);

  // Makes one thing happen. False if nothing can.
  bool Step();

  void Kill(int process);
  // Breaks one link, losing what is on its way, unless it runs between these two.
  void BreakALink(std::pair<int, int> except);

  // Empty while it runs.
  std::optional<absl::Status> outcome(int process) const { return processes_[process].outcome; }
  int64_t Draw(int64_t bound) { return static_cast<int64_t>(random_() % bound); }

 private:
  using End = std::pair<int, LinkId>;  // Of a link: a process, and what that calls it.

  struct Process {
    std::unique_ptr<Machine> machine;
    std::optional<Peer> peer;
    int64_t sloth;  // How many times its turn is passed over, on average.
    std::optional<absl::Status> outcome;
    LinkId last_accepted;
  };
  struct Pending {
    int process;
    Task task;
    bool is_save;
  };

  void Deliver(int process, Event event);
  void Perform(int process, Action action);
  void Connect(End caller, const Peer& peer);
  void Disconnect(End end, bool lose_messages);
  void RunTask(size_t index);
  bool RingAlarm();

  std::mt19937_64 random_;
  absl::Time now_;
  std::deque<Process> processes_;
  std::map<End, End> far_ends_;
  std::map<End, std::deque<Event>> inboxes_;  // None is empty.
  std::vector<Pending> tasks_;
  std::multimap<absl::Time, int> alarms_;
};

}  // namespace tally
