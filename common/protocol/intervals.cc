#include "common/protocol/intervals.h"

#include <algorithm>

#include "common/numbers/layout.h"

namespace tally {
namespace {

constexpr int64_t kStepsPerLine = 100;

int64_t StepsOf(const proto::Interval& interval, const Schedule& schedule) {
  if (interval.has_steps()) return interval.steps();
  return Elements({interval.has_epochs() ? interval.epochs() : 1, schedule.steps_per_epoch()});
}

}  // namespace

Intervals::Intervals(const proto::Plan& plan, const Schedule& schedule)
    : end_(schedule.end()),
      hook_every_(plan.program().hook_every().begin(), plan.program().hook_every().end()),
      hooks_follow_evaluations_(plan.program().hooks_follow_evaluations()) {
  const proto::Job& job = plan.job();
  if (plan.eval_examples() > 0) eval_every_ = {StepsOf(job.eval_every(), schedule)};
  if (job.has_checkpoint_every()) checkpoint_every_ = {StepsOf(job.checkpoint_every(), schedule)};
  line_every_ = eval_every_;
  line_every_.push_back(schedule.steps_per_epoch());
  line_every_.push_back(job.has_log_every() ? job.log_every() : kStepsPerLine);
}

bool Intervals::Evaluates(Version version) const {
  return !eval_every_.empty() && (version == end_ || IsMultiple(version, eval_every_));
}

bool Intervals::RunsHooks(Version version) const {
  return IsMultiple(version, hook_every_) || (hooks_follow_evaluations_ && Evaluates(version));
}

bool Intervals::KeepsCheckpoint(Version version) const {
  return IsMultiple(version, checkpoint_every_);
}

Version Intervals::NextPause(Version version) const {
  int64_t distance = end_.value() - version.value();
  for (const auto* intervals : {&eval_every_, &hook_every_, &checkpoint_every_}) {
    for (const int64_t every : *intervals) {
      if (every > 0) distance = std::min(distance, every - version.value() % every);
    }
  }
  return version + distance;
}

bool Intervals::HasLine(Version version) const {
  return (version == end_ && version > Version(0)) || IsMultiple(version, line_every_);
}

bool IsMultiple(Version version, absl::Span<const int64_t> of_any) {
  return version > Version(0) && std::ranges::any_of(of_any, [&](int64_t every) {
           return every > 0 && version.value() % every == 0;
         });
}

}  // namespace tally
