#include "tests/protocol/shuffled_host.h"

#include <algorithm>
#include <iterator>

#include "absl/functional/overload.h"

namespace tally {

int ShuffledHost::Add(std::unique_ptr<Machine> machine, std::optional<Peer> peer) {
  processes_.push_back({std::move(machine), std::move(peer), Draw(3) == 0 ? Draw(30) : 0});
  const auto process = static_cast<int>(processes_.size() - 1);
  Deliver(process, Started{});
  return process;
}

bool ShuffledHost::Step() {
  now_ += absl::Microseconds(100);
  const auto choices = static_cast<int64_t>(inboxes_.size() + tasks_.size());
  if (choices == 0 || (!alarms_.empty() && alarms_.begin()->first <= now_)) return RingAlarm();

  const auto takes_its_turn = [&](int process) { return Draw(processes_[process].sloth + 1) == 0; };
  const auto choice = static_cast<size_t>(Draw(choices));
  if (choice < tasks_.size()) {
    if (takes_its_turn(tasks_[choice].process)) RunTask(choice);
    return true;
  }
  const auto inbox = std::next(inboxes_.begin(), static_cast<int64_t>(choice - tasks_.size()));
  const int process = inbox->first.first;
  if (!takes_its_turn(process)) return true;
  Event event = std::move(inbox->second.front());
  inbox->second.pop_front();
  if (inbox->second.empty()) inboxes_.erase(inbox);
  Deliver(process, std::move(event));
  return true;
}

void ShuffledHost::RunTask(size_t index) {
  auto task = tasks_.begin() + static_cast<int64_t>(index);
  if (task->is_save) task = std::ranges::find_if(tasks_, &Pending::is_save);
  Pending pending = std::move(*task);
  tasks_.erase(task);
  Deliver(pending.process, TaskDone{std::move(pending.task)()});
}

bool ShuffledHost::RingAlarm() {
  if (alarms_.empty()) return false;
  const auto alarm = alarms_.extract(alarms_.begin());
  now_ = std::max(now_, alarm.key());
  Deliver(alarm.mapped(), Tick{});
  return true;
}

void ShuffledHost::Kill(int process) {
  processes_[process].outcome = absl::CancelledError("killed");
  for (const auto& [end, far] : std::map(far_ends_)) {
    if (end.first == process) Disconnect(end, /*lose_messages=*/true);
  }
}

void ShuffledHost::BreakALink(std::pair<int, int> except) {
  if (far_ends_.empty()) return;
  const auto [end, far] = *std::next(far_ends_.begin(), Draw(std::ssize(far_ends_)));
  if (std::minmax(end.first, far.first) != std::minmax(except.first, except.second)) {
    Disconnect(end, /*lose_messages=*/true);
  }
}

void ShuffledHost::Deliver(int process, Event event) {
  if (processes_[process].outcome) return;
  for (Action& action : processes_[process].machine->Handle(std::move(event), now_)) {
    Perform(process, std::move(action));
  }
}

void ShuffledHost::Perform(int process, Action action) {
  std::visit(
      absl::Overload{
          [&](const Dial& dial) { Connect({process, dial.link}, dial.peer); },
          [&](Send& send) {
            const auto far = far_ends_.find({process, send.link});
            if (far != far_ends_.end()) {
              inboxes_[far->second].emplace_back(
                  Received{far->second.second, std::move(send.message)});
            }
          },
          [&](Close close) {
            if (const auto inbox = inboxes_.find({process, close.link}); inbox != inboxes_.end()) {
              inbox->second.clear();
              if (!far_ends_.contains(inbox->first)) {
                inbox->second.emplace_back(LinkDown{close.link, "closed"});
              }
            }
            Disconnect({process, close.link}, /*lose_messages=*/false);
          },
          [&](StartTask& start) {
            tasks_.push_back({process, std::move(start.task), start.kind == TaskKind::kSave});
          },
          [&](WakeAt wake) {
            if (wake.time != absl::InfiniteFuture()) alarms_.emplace(wake.time, process);
          },
          [](const Log&) {},
          [&](const Finish& finish) {
            processes_[process].outcome = finish.status;
            for (const auto& [end, far] : std::map(far_ends_)) {
              if (end.first == process) Disconnect(end, /*lose_messages=*/false);
            }
          },
      },
      action);
}

void ShuffledHost::Connect(End caller, const Peer& peer) {
  const auto callee = std::ranges::find_if(processes_, [&](const Process& process) {
    return !process.outcome && process.peer && process.peer->role == peer.role &&
           process.peer->address == peer.address;
  });
  if (callee == processes_.end()) {
    inboxes_[caller].emplace_back(LinkDown{caller.second, "connection refused"});
    return;
  }
  callee->last_accepted = callee->last_accepted + 1;
  const End far{static_cast<int>(callee - processes_.begin()), callee->last_accepted};
  far_ends_[caller] = far;
  far_ends_[far] = caller;
  inboxes_[caller].emplace_back(LinkUp{caller.second});
}

void ShuffledHost::Disconnect(End end, bool lose_messages) {
  const auto far = far_ends_.extract(end);
  if (far.empty()) return;
  far_ends_.erase(far.mapped());
  for (const End& each : {end, far.mapped()}) {
    std::deque<Event>& inbox = inboxes_[each];
    if (lose_messages) inbox.resize(Draw(std::ssize(inbox) + 1));
    inbox.emplace_back(LinkDown{each.second, "broken"});
  }
}

}  // namespace tally
