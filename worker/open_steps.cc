#include "worker/open_steps.h"

#include <algorithm>
#include <optional>

namespace tally {

OpenSteps::OpenSteps(const Workload& workload, const std::set<int>& stopped_parts, bool leave_root)
    : workload_(workload),
      schedule_(workload.plan.schedule),
      stopped_parts_(stopped_parts),
      leave_root_(leave_root) {
  Open();
}

Step OpenSteps::last() const {
  return oldest_ + workload_.plan.job().staleness() + (workload_.starts_early() ? 1 : 0);
}

StepWork* OpenSteps::Find(StepWork::Id id) {
  const auto found = open_.find(id.step);
  return found != open_.end() && found->second.id.attempt == id.attempt ? &found->second : nullptr;
}

bool OpenSteps::training() const {
  return oldest_ < schedule_.end() && !(full_lease_.empty() && short_lease_.empty());
}

Range OpenSteps::LeaseOf(Step step) const {
  if (step >= schedule_.end()) return {};
  return schedule_.IsFull(step) ? full_lease_ : short_lease_;
}

bool OpenSteps::OwesBefore(Step step) const {
  return std::any_of(open_.begin(), open_.lower_bound(step),
                     [](const auto& entry) { return !entry.second.sums[0].Owed(1).empty(); });
}

void OpenSteps::Lease(Range full_step, Range short_step) {
  full_lease_ = full_step;
  short_lease_ = short_step;
  for (auto& [step, work] : open_) {
    for (StepSum& sum : work.sums) sum.Lease(LeaseOf(step));
  }
  RequeueAll();
}

void OpenSteps::MoveTo(Step step) {
  oldest_ = std::clamp(step, oldest_, schedule_.end());
  open_.erase(open_.begin(), open_.lower_bound(oldest_));
  Open();
}

void OpenSteps::Examine(Step step) {
  if (step != oldest_ || !open_.contains(step) || open_.at(step).examining) return;
  open_.erase(step);
  Open();
  open_.at(step).examining = true;
}

void OpenSteps::RollBack() {
  full_lease_ = short_lease_ = {};
  oldest_ = Step(0);
  open_.clear();
  Open();
}

void OpenSteps::Open() {
  for (Step step = oldest_; step <= last() && step < schedule_.end(); step = step + 1) {
    if (open_.contains(step)) continue;
    StepWork& work = open_[step] = {{step, ++attempts_}};
    for (const Workload::Part& part : workload_.parts) {
      work.sums.emplace_back(schedule_.SlicesOf(step).count(), leave_root_, part.passes())
          .Lease(LeaseOf(step));
    }
    for (int part = 0; part < std::ssize(work.sums); ++part) Requeue(work, part);
  }
}

void OpenSteps::Requeue(StepWork& work, int part) const {
  const std::vector<int64_t> owed = work.sums[part].Owed(1);
  const bool waits = !owed.empty() && !stopped_parts_.contains(part);
  work.queue.Set(part, waits ? std::optional(owed[0]) : std::nullopt);
  work.changed.insert(part);
}

void OpenSteps::RequeueAll() {
  for (auto& [step, work] : open_) {
    for (int part = 0; part < std::ssize(work.sums); ++part) Requeue(work, part);
  }
}

}  // namespace tally
