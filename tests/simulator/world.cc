#include "tests/simulator/world.h"

#include <algorithm>

#include "absl/functional/overload.h"
#include "absl/strings/str_format.h"

namespace tally::simulator {
namespace {

constexpr absl::Duration kWithinAProcess = absl::Microseconds(50);

// As the network does: the sender's memory is free again, and the receiver's holds the data.
Payload Receive(const Payload& data) {
  if (data.empty() || data.size() % sizeof(float) != 0) return data;
  const auto size = static_cast<int64_t>(data.size() / sizeof(float));
  const Floats copy = AllocateFloats(size);
  CopyFloats(data, copy.get());
  return Share(copy, 0, size);
}

absl::Time ByClockOf(const World::Process& process, absl::Time time) {
  const absl::Duration since = time - absl::UnixEpoch();
  return time + process.clock_offset + since * (process.clock_rate - 1);
}

// No earlier than its clock shows that time.
absl::Time WhenClockShows(const World::Process& process, absl::Time shown) {
  const absl::Time time = shown - process.clock_offset;
  if (process.clock_rate == 1) return time;
  return absl::UnixEpoch() + (time - absl::UnixEpoch()) / process.clock_rate +
         absl::Microseconds(1);
}

}  // namespace

void World::Log(std::string_view name, std::string_view line) {
  absl::StrAppendFormat(&log_, "%10.4f %s: %s\n", absl::ToDoubleSeconds(now_ - absl::UnixEpoch()),
                        name, line);
}

World::Process& World::NewProcess(std::string name) {
  return processes_.emplace_back(Process{.name = std::move(name)});
}

void World::Start(Process& process) {
  for (Part& part : process.parts) Deliver(part, Started{});
}

void World::After(absl::Duration delay, absl::AnyInvocable<void() &&> action) {
  At(now_ + delay, std::move(action));
}

void World::At(absl::Time time, absl::AnyInvocable<void() &&> action) {
  if (time < absl::InfiniteFuture()) agenda_.emplace(std::max(time, now_), std::move(action));
}

void World::OnProcess(Process& process, absl::Time time, absl::AnyInvocable<void() &&> action) {
  At(time, [this, &process, action = std::move(action)]() mutable {
    if (process.outcome) return;
    if (process.frozen_until > now_) {
      return OnProcess(process, process.frozen_until, std::move(action));
    }
    std::move(action)();
  });
}

bool World::Step() {
  if (agenda_.empty()) return false;
  auto next = agenda_.extract(agenda_.begin());
  now_ = next.key();
  std::move(next.mapped())();
  return true;
}

void World::Deliver(Part& part, Event event) {
  if (part.process->outcome) return;
  const Metering metering(part.process->meter);
  for (Action& action : part.machine->Handle(std::move(event), ByClockOf(*part.process, now_))) {
    if (!part.finished) Perform(part, std::move(action));
  }
}

void World::Perform(Part& part, Action action) {
  Process& process = *part.process;
  std::visit(absl::Overload{
                 [&](const Dial& dial) { Connect(part, dial); },
                 [&](Send& send) {
                   const auto end = part.ends.find(send.link);
                   if (end != part.ends.end()) Transmit(end->second, std::move(send.message));
                 },
                 [&](WhenSent& when) {
                   OnProcess(process, now_ + dice_.UpTo(process.latency),
                             [this, &part, then = std::move(when.continuation)] {
                               Deliver(part, TaskDone{then});
                             });
                 },
                 [&](Close close) {
                   const auto end = part.ends.find(close.link);
                   if (end == part.ends.end()) return;
                   Enqueue(Far(end->second), LinkDown{{}, "it closed the link"});
                   Shut(end->second, "closed");
                 },
                 [&](StartTask& start) { RunTask(part, std::move(start)); },
                 [&](WakeAt wake) {
                   OnProcess(process, WhenClockShows(process, wake.time),
                             [this, &part] { Deliver(part, Tick{}); });
                 },
                 [&](const tally::Log& log) { Log(process.name, log.line); },
                 [&](const tally::Finish& finish) { Finish(part, finish.status); },
             },
             action);
}

void World::RunTask(Part& part, StartTask start) {
  Process& process = *part.process;
  const bool is_disk = start.kind == TaskKind::kDisk;
  if (start.kind == TaskKind::kLoad) ++process.loads;
  if (process.lanes_hang && start.kind == TaskKind::kCompute) return;
  const absl::Duration half = (is_disk ? process.disk_time : process.compute_time) / 2;
  absl::Time end =
      (is_disk ? std::max(now_, process.disk_free_at) : now_) + half + dice_.UpTo(half);
  if (is_disk) {
    process.disk_free_at = end;
  } else if (process.costs) {
    const auto cost = process.costs->tasks.find(start.name);
    absl::Time& core = *std::ranges::min_element(process.costs->cores);
    end = cost == process.costs->tasks.end() ? now_ : core = std::max(now_, core) + cost->second;
  }
  auto run = [this, &part, is_disk, task = std::move(start.task)]() mutable {
    const Metering metering(part.process->meter);
    Continuation continuation = std::exchange(task, nullptr)();
    if (is_disk) part.process->after_disk_task();
    Deliver(part, TaskDone{std::move(continuation)});
  };
  if (!is_disk) return OnProcess(process, end, std::move(run));
  OnProcess(process, end, [this, &process, run = std::move(run)]() mutable {
    process.behind_blocked_disk.emplace_back(std::move(run));
    RunBehindBlockedDisk(process);
  });
}

void World::RunBehindBlockedDisk(Process& process) {
  auto& waiting = process.behind_blocked_disk;
  while (!process.disk_is_blocked && !waiting.empty() && !process.outcome) {
    auto run = std::move(waiting.front());
    waiting.pop_front();
    std::move(run)();
  }
}

void World::Block(Process& process, absl::Duration time) {
  process.disk_is_blocked = true;
  for (absl::Time until = now_ + time; now_ < until && !process.outcome;
       until = process.frozen_until) {
    At(until, [] {});
    while (now_ < until && !process.outcome) Step();
  }
  process.disk_is_blocked = false;
}

void World::Post(Process& process, std::function<void()> action) {
  OnProcess(process, now_, [this, &process, action = std::move(action)] {
    Deliver(process.parts.front(), TaskDone{action});
  });
}

void World::Finish(Part& part, const absl::Status& status) {
  Process& process = *part.process;
  if (&part == &process.parts.front()) {
    Log(process.name, "exits: " + status.ToString());
    process.outcome = status;
    if (process.after_exit) After(absl::ZeroDuration(), process.after_exit);
  }
  for (Part& each : process.parts) {
    if (&each != &part && !process.outcome) continue;
    each.finished = true;
    for (const auto& [link, end] : std::exchange(each.ends, {})) {
      ends_[end].open = false;
      Enqueue(Far(end), LinkDown{{}, "it closed the link"});
    }
  }
}

void World::Interrupt(Process& process) {
  Log(process.name, "is interrupted");
  OnProcess(process, now_, [this, &process] { Deliver(process.parts.front(), Interrupted{}); });
}

void World::Kill(Process& process, bool silently) {
  if (process.outcome) return;
  Log(process.name, silently ? "vanishes" : "is killed");
  process.outcome = absl::CancelledError("killed");
  for (Part& part : process.parts) {
    for (const auto& [link, end] : std::exchange(part.ends, {})) {
      ends_[end].open = false;
      LoseSome(Far(end));
      if (silently) {
        After(kKeepalive, [this, far = Far(end)] { Shut(far, "keepalive"); });
      } else {
        Enqueue(Far(end), LinkDown{{}, "connection reset"});
      }
    }
  }
}

void World::Freeze(Process& process, absl::Duration time) {
  Log(process.name, "freezes for " + absl::FormatDuration(time));
  process.frozen_until = std::max(process.frozen_until, now_ + time);
  if (time > kKeepalive) After(kKeepalive, [this, &process] { ExpireSilentLinks(process); });
}

void World::Partition(Process& a, Process& b, absl::Duration time) {
  Log(a.name, absl::StrCat("is cut off from ", b.name, " for ", absl::FormatDuration(time)));
  partitioned_until_[{&a, &b}] = partitioned_until_[{&b, &a}] =
      std::max(ReachableAt(a, b), now_ + time);
  if (time > kKeepalive) After(kKeepalive, [this, &a] { ExpireSilentLinks(a); });
}

void World::ExpireSilentLinks(Process& process) {
  for (Part& part : process.parts) {
    for (const auto& [link, end] : std::map(part.ends)) {
      const Process& peer = ProcessAt(Far(end));
      if (&peer == &process) continue;
      if (process.frozen_until <= now_ && ReachableAt(process, peer) <= now_) continue;
      for (const size_t each : {end, Far(end)}) Shut(each, "keepalive");
    }
  }
}

void World::BreakALink() {
  std::vector<size_t> open;
  for (size_t end = 0; end < ends_.size(); end += 2) {
    if (ends_[end].open && &ProcessAt(end) != &ProcessAt(Far(end))) open.push_back(end);
  }
  if (open.empty()) return;
  const size_t end = open[dice_.Below(std::ssize(open))];
  Log(ProcessAt(end).name, "loses its link to " + ProcessAt(Far(end)).name);
  // The two ends may notice far apart.
  for (const size_t each : {end, Far(end)}) {
    LoseSome(each);
    Enqueue(each, LinkDown{{}, "broken"});
    if (ends_[each].open && dice_.OneIn(4)) {
      ends_[each].arriving.back().first += dice_.UpTo(absl::Seconds(3));
    }
  }
}

absl::Time World::ReachableAt(const Process& a, const Process& b) const {
  const auto found = partitioned_until_.find({&a, &b});
  return found == partitioned_until_.end() ? absl::InfinitePast() : found->second;
}

void World::Connect(Part& caller, const Dial& dial) {
  Process& from = *caller.process;
  const bool is_local = dial.peer.address == Peer::kThisProcess;
  const std::string address = resolve ? resolve(from, dial.peer.address) : dial.peer.address;
  Part* callee = nullptr;
  for (Process& process : processes_) {
    if (process.outcome || (is_local ? &process != &from : process.name != address)) continue;
    for (Part& part : process.parts) {
      if (part.role == dial.peer.role && !part.finished) callee = &part;
    }
  }
  const bool times_out = callee != nullptr && std::max(callee->process->frozen_until,
                                                       ReachableAt(from, *callee->process)) > now_;
  if (callee == nullptr || times_out) {
    return OnProcess(
        from, now_ + (times_out ? kDialTimeout : dice_.UpTo(from.latency)),
        [this, &caller, link = dial.link] { Deliver(caller, LinkDown{link, "no answer"}); });
  }
  callee->last_accepted = callee->last_accepted + 1;
  for (const auto& [part, link] :
       {std::pair(&caller, dial.link), {callee, callee->last_accepted}}) {
    part->ends[link] = ends_.size();
    ends_.push_back({part, link});
  }
  Enqueue(caller.ends[dial.link], LinkUp{dial.link});
}

void World::Transmit(size_t from, Message message) {
  const size_t to = Far(from);
  if (&ProcessAt(from) != &ProcessAt(to)) {
    if (tamper) tamper(ProcessAt(from), message);
    if (!message.data.empty()) message.data = Payload(std::string(message.data));
    const bool may_repeat = !message.header.has_hello();
    if (repeat_one_in_ > 0 && may_repeat && dice_.OneIn(repeat_one_in_)) {
      Enqueue(to, Received{ends_[to].link, message});
    }
  }
  Enqueue(to, Received{ends_[to].link, std::move(message)});
}

void World::Enqueue(size_t to, Event event) {
  End& end = ends_[to];
  if (!end.open) return;
  Process& sender = ProcessAt(Far(to));
  Process& receiver = ProcessAt(to);
  const absl::Duration delay =
      dice_.UpTo(&sender == &receiver ? kWithinAProcess : sender.latency + receiver.latency);
  const auto* received = std::get_if<Received>(&event);
  if (received == nullptr || received->message.data.empty() || !sender.costs || !receiver.costs ||
      &sender == &receiver) {
    end.arriving.emplace_back(now_ + delay, std::move(event));
    if (end.arriving.size() == 1) At(now_ + delay, [this, to] { Pump(to); });
    return;
  }
  // It takes its turn at the receiver from when it starts to leave, so senders share that link.
  const auto bytes = static_cast<double>(received->message.data.size());
  const absl::Time leaves = std::max(now_, sender.costs->sending_until);
  const absl::Time left = sender.costs->sending_until =
      leaves + absl::Seconds(bytes * sender.costs->seconds_per_byte);
  At(leaves,
     [this, to, &costs = *receiver.costs, bytes, left, delay, event = std::move(event)]() mutable {
       costs.receiving_until =
           std::max(now_, costs.receiving_until) + absl::Seconds(bytes * costs.seconds_per_byte);
       const absl::Time time = std::max(left, costs.receiving_until) + delay;
       ends_[to].arriving.emplace_back(time, std::move(event));
       if (ends_[to].arriving.size() == 1) At(time, [this, to] { Pump(to); });
     });
}

// Delivers one event, and sees to the next.
void World::Pump(size_t index) {
  End& end = ends_[index];
  if (!end.open || end.arriving.empty()) return;
  Process& receiver = ProcessAt(index);
  const absl::Time due = std::max({end.arriving.front().first, receiver.frozen_until,
                                   ReachableAt(receiver, ProcessAt(Far(index)))});
  if (due > now_) return At(due, [this, index] { Pump(index); });

  Event event = std::move(end.arriving.front().second);
  end.arriving.pop_front();
  if (const auto* down = std::get_if<LinkDown>(&event)) return Shut(index, down->reason);
  if (!end.arriving.empty()) At(end.arriving.front().first, [this, index] { Pump(index); });
  const Metering metering(receiver.meter);
  if (auto* received = std::get_if<Received>(&event);
      received && &receiver != &ProcessAt(Far(index))) {
    received->message.data = Receive(received->message.data);
  }
  Deliver(*end.part, std::move(event));
}

void World::Shut(size_t index, const std::string& reason) {
  End& end = ends_[index];
  if (!std::exchange(end.open, false)) return;
  end.arriving.clear();
  end.part->ends.erase(end.link);
  OnProcess(ProcessAt(index), now_,
            [this, &end, reason] { Deliver(*end.part, LinkDown{end.link, reason}); });
}

void World::LoseSome(size_t index) {
  auto& arriving = ends_[index].arriving;
  // That the link has ended is never lost.
  const auto is_down = [](const auto& entry) {
    return std::holds_alternative<LinkDown>(entry.second);
  };
  const auto down = std::ranges::find_if(arriving, is_down);
  arriving.erase(arriving.begin() + dice_.Below(down - arriving.begin() + 1), down);
}

}  // namespace tally::simulator
