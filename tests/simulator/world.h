#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "common/protocol/machine.h"
#include "tests/simulator/dice.h"
#include "tests/simulator/meter.h"

namespace tally::simulator {

// Hosts machines on one thread and on virtual time. Every delay is drawn from the dice, and only
// the order within each link, and of each process's disk tasks, is kept.
class World {
 public:
  // As with gRPC: how long a link to a peer that says nothing lasts, and a call that gets no
  // answer.
  static constexpr absl::Duration kKeepalive = absl::Seconds(30);
  static constexpr absl::Duration kDialTimeout = absl::Seconds(3);

  struct Process;
  // One machine of a process.
  struct Part {
    Process* process;
    std::unique_ptr<Machine> machine;
    std::optional<Peer::Role> role;  // If it can be dialled.
    bool finished = false;
    LinkId last_accepted;
    std::map<LinkId, size_t> ends;  // Of its open links.
  };
  // What a process's work takes, for a world that predicts speed. Its tasks queue for its cores,
  // and its messages for its link, which is full duplex.
  struct Costs {
    std::map<std::string, absl::Duration, std::less<>> tasks;  // By name. Others take no time.
    std::vector<absl::Time> cores;                             // When each is free.
    double seconds_per_byte = 0;
    absl::Time sending_until;
    absl::Time receiving_until;
  };
  struct Process {
    std::string name;  // Also its address.
    // The most that each takes. A task takes at least half of it.
    absl::Duration latency = absl::Milliseconds(1);
    absl::Duration compute_time = absl::Milliseconds(1);
    absl::Duration disk_time = absl::Milliseconds(10);
    std::optional<Costs> costs;  // In place of `compute_time`.
    // Runs after each of its disk tasks, before the machine hears of it.
    std::function<void()> after_disk_task = [] {};
    // Runs soon after it has exited, but not if it is killed.
    std::function<void()> after_exit;
    // Its clock is ahead by so much at the start, and runs so many times too fast.
    absl::Duration clock_offset;
    double clock_rate = 1;

    std::deque<Part> parts;  // The process ends with the first.
    std::optional<absl::Status> outcome;
    std::shared_ptr<Meter> meter = std::make_shared<Meter>();
    absl::Time frozen_until = absl::InfinitePast();
    bool lanes_hang = false;  // Its compute tasks never end, but it still answers.
    absl::Time disk_free_at = absl::InfinitePast();
    bool disk_is_blocked = false;
    std::deque<absl::AnyInvocable<void() &&>> behind_blocked_disk;
    int64_t loads = 0;  // Tasks that have read and augmented a slice.

    void Add(std::unique_ptr<Machine> machine, std::optional<Peer::Role> role = std::nullopt) {
      parts.push_back({this, std::move(machine), role});
    }
    // It may yet do its work.
    bool sound() const { return !outcome && !lanes_hang && frozen_until < absl::InfiniteFuture(); }
  };

  explicit World(Dice& dice) : dice_(dice) {}

  absl::Time now() const { return now_; }
  // Every line that a process has logged, with its time and name.
  const std::string& log() const { return log_; }
  void Log(std::string_view name, std::string_view line);

  // It lives as long as the world. Add its machines, and start it.
  Process& NewProcess(std::string name);
  void Start(Process& process);
  void After(absl::Duration delay, absl::AnyInvocable<void() &&> action);
  // Makes the next thing happen. False if nothing is left to.
  bool Step();

  // For a disk task that waits. Makes all else happen until the time has passed and the process is
  // not frozen, or has ended. A task that waits meanwhile must end before this one goes on.
  void Block(Process& process, absl::Duration time);
  // Runs `action` in the turn of the process's first machine.
  void Post(Process& process, std::function<void()> action);

  void Interrupt(Process& process);
  // If `silently`, as when its host vanishes, its peers notice only when their keepalive runs out.
  void Kill(Process& process, bool silently = false);
  void Freeze(Process& process, absl::Duration time);
  void Partition(Process& a, Process& b, absl::Duration time);
  // Loses part of what is on its way.
  void BreakALink();
  // One message in so many arrives twice; 0 for none.
  void SetRepeats(int64_t one_in) { repeat_one_in_ = one_in; }
  // If set, it gives the name of the process that an address stands for.
  std::function<std::string(const Process& caller, const std::string& address)> resolve;
  // It may change any message that leaves a process.
  std::function<void(const Process& sender, Message&)> tamper;

 private:
  // Of a link. The other end is its neighbour in `ends_`.
  struct End {
    Part* part;
    LinkId link;
    bool open = true;
    std::deque<std::pair<absl::Time, Event>> arriving;
  };

  void At(absl::Time time, absl::AnyInvocable<void() &&> action);
  // Runs `action` once the process is not frozen, unless it has ended by then.
  void OnProcess(Process& process, absl::Time time, absl::AnyInvocable<void() &&> action);
  void Deliver(Part& part, Event event);
  void Perform(Part& part, Action action);
  void RunTask(Part& part, StartTask start);
  void RunBehindBlockedDisk(Process& process);
  void Finish(Part& part, const absl::Status& status);

  void Connect(Part& caller, const Dial& dial);
  void Transmit(size_t from, Message message);
  void Enqueue(size_t to, Event event);
  void Pump(size_t index);
  // The machine at this end is told, and hears nothing more.
  void Shut(size_t index, const std::string& reason);
  void LoseSome(size_t index);
  void ExpireSilentLinks(Process& process);
  absl::Time ReachableAt(const Process& a, const Process& b) const;
  Process& ProcessAt(size_t index) const { return *ends_[index].part->process; }
  static size_t Far(size_t index) { return index ^ 1; }

  Dice& dice_;
  absl::Time now_;
  std::string log_;
  std::deque<Process> processes_;
  std::deque<End> ends_;
  std::map<std::pair<const Process*, const Process*>, absl::Time> partitioned_until_;
  int64_t repeat_one_in_ = 0;
  std::multimap<absl::Time, absl::AnyInvocable<void() &&>> agenda_;
};

}  // namespace tally::simulator
