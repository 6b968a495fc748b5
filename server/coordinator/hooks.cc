#include "server/coordinator/hooks.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tally {
namespace {

// A worker starts its lane again by then, so one that is still at it is stuck in some other way.
constexpr absl::Duration kLongestWait = absl::Minutes(31);

}  // namespace

std::optional<proto::Decision> Hooks::Advance(const History& history,
                                              absl::Span<const Evaluation> evaluations) {
  if (!busy_ && !decisions_) ReadJournal();
  if (busy_) return std::nullopt;
  const bool evaluated = !evaluations.empty();
  // The last version is evaluated out of turn, so a job of another length must ask again.
  if (const auto found = decisions_->find(history.step());
      found != decisions_->end() && found->second.evaluated() == evaluated) {
    question_.reset();
    return found->second;
  }
  if (!question_) question_ = {history.step(), evaluated};
  const bool is_held = question_->holder && workers_.IsInReach(*question_->holder);
  if (is_held && out_.now() - question_->held_since < kLongestWait) return std::nullopt;
  if (is_held) stuck_.insert(*question_->holder);
  std::vector<LinkId> candidates = workers_.ReadyLinks();
  std::ranges::stable_partition(candidates, [&](LinkId worker) {
    return !workers_.IsBenched(worker) && !stuck_.contains(worker);
  });
  for (const LinkId worker : candidates) {
    if (!workers_.IsInReach(worker) || !question_->asked.insert(worker).second) continue;
    question_->holder = worker;
    question_->held_since = out_.now();
    Ask(worker, history, evaluations);
    break;
  }
  return std::nullopt;
}

void Hooks::ReadJournal() {
  busy_ = true;
  out_.Start(
      {TaskKind::kDisk, "read journal"}, [&journal = journal_] { return journal.Read(); },
      [this](absl::StatusOr<std::vector<proto::Decision>> read) {
        busy_ = false;
        decisions_.emplace();
        if (!read.ok())
          return events_.Note("warning: ", read.status().message(), "; hooks may run again");
        for (proto::Decision& decision : *read) {
          const Version version(decision.version());
          (*decisions_)[version] = std::move(decision);
        }
      });
}

void Hooks::Ask(LinkId worker, const History& history, absl::Span<const Evaluation> evaluations) {
  for (const Evaluation& evaluation : evaluations) {
    int64_t slice = 0;
    for (const Payload& outputs : evaluation.OutputsOf(0)) {
      if (outputs.empty()) break;
      proto::SliceEvaluated& label = *out_.Send(worker, outputs).mutable_slice_evaluated();
      label.set_version(history.step().value());
      label.set_ema(evaluation.weights().ema);
      label.set_slice(slice++);
    }
  }
  proto::RunHooks& request = *out_.Send(worker).mutable_run_hooks();
  request.set_version(history.step().value());
  request.mutable_state()->insert(history.loop_state().begin(), history.loop_state().end());
  request.set_line(history.Present().JsonLine());
  request.set_evaluated(!evaluations.empty());
}

void Hooks::OnDecision(LinkId worker, proto::Decision decision) {
  if (busy_ || !question_ || Version(decision.version()) != question_->version ||
      !question_->asked.contains(worker)) {
    return;
  }
  decision.set_evaluated(question_->evaluated);
  busy_ = true;
  out_.Start(
      {TaskKind::kDisk, "journal"},
      [&journal = journal_, decision] { return journal.Append(decision); },
      [this, decision](const absl::Status& status) {
        busy_ = false;
        (*decisions_)[Version(decision.version())] = decision;
        // A full disk stops checkpoints too, and training goes on without those.
        if (std::exchange(journal_fails_, !status.ok()) || status.ok()) return;
        events_.Note("warning: ", status.message(), "; if server 0 is lost, hooks may run again");
      });
}

}  // namespace tally
