#include "server/coordinator/training.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/protocol/wire.h"
#include "server/optimizer/learning_rate.h"
#include "server/optimizer/loop_changes.h"

namespace tally {
namespace {

// At most this many epochs, and as many evaluations within epochs, get a line of their own;
// metrics.jsonl has them all.
constexpr int64_t kMostLogged = 50;

bool IsLogged(int64_t number, int64_t last) {
  return (last - number) % CeilDiv(std::max<int64_t>(last, 1), kMostLogged) == 0;
}

// Empty if the record is not one to log.
std::string LogLine(const History::Record& record, const Plan& plan, const std::string& leader) {
  const int64_t step = record.version.value();
  const int64_t steps = plan.schedule.end().value();
  const int64_t every = plan.job().eval_every().steps();
  std::string line;
  if (record.epoch_loss && IsLogged(record.epoch, plan.schedule.epochs())) {
    line = absl::StrFormat("epoch %d/%d", record.epoch, plan.schedule.epochs());
  } else if (record.eval && every > 0 && IsLogged(step / every, steps / every)) {
    line = absl::StrFormat("step %d/%d", step, steps);
  } else {
    return line;
  }
  absl::StrAppendFormat(&line, ": %strain loss %.4g", leader.empty() ? "" : leader + " leads, ",
                        record.epoch_loss.value_or(record.loss));
  if (record.eval) absl::StrAppend(&line, ", ", DescribeEvaluation(*record.eval));
  return line;
}

}  // namespace

Training::Training(Context context, uint32_t run, int min_workers,
                   const proto::Manifest* checkpoint)
    : out_(context.out),
      events_(context.events),
      plan_(context.job.plan),
      preprocessing_(context.job.preprocessing),
      shards_(context.shards),
      workers_(context.workers),
      store_(context.store),
      min_workers_(min_workers),
      history_(plan_, checkpoint),
      hooks_(out_, events_, workers_, store_.checkpoints(), run),
      throughput_(plan_.schedule.end()),
      reproducibility_(events_, plan_, checkpoint) {
  for (const Plan::Part& part : plan_.parts)
    rates_.push_back(PinnedOptimizer(part.job, plan_.schedule).schedule());
}

void Training::ReturnTo(const proto::Manifest& checkpoint) {
  history_ = RunHistory(plan_, &checkpoint);
  evaluation_.reset();
  evaluated_.clear();
  hooks_.RollBack();
  workers_.SetDecision(std::nullopt);
  LinesByVariant all;
  // A sweep's own file is empty until there is a winner.
  if (plan_.has_variants) all.emplace_back();
  for (int part = 0; part < history_.size(); ++part)
    all.emplace_back(history_.NameOf(part), history_[part].earlier_lines());
  SaveMetrics(std::move(all), /*replace=*/true);
}

void Training::Complete(proto::Manifest& manifest) const {
  history_.Save(manifest);
  reproducibility_.Save(manifest);
}

double Training::RateOf(int part, const Totals& totals) const {
  const Step step = history_.step();
  const auto& groups = plan_.message.program().groups();
  if (!groups.empty())
    return SettingByHand(totals, 0, "lr").value_or(ValueAt(groups[0].lr(), step));
  return RateFactor(rates_[part], plan_.schedule, step) * history_[part].plateau().factor() *
         plan_.parts[part].job.optimizer().lr();
}

absl::Status Training::OnProgress(const proto::Progress& progress, const GradientClipper& clipper) {
  const Step step = history_.step();

  if (Version(progress.version()) != step + 1) return absl::OkStatus();
  if (progress.totals_size() != history_.size()) return Malformed("a part has no totals");
  std::vector<Totals> totals;
  std::vector<History::StepFigures> figures;
  for (int part = 0; part < history_.size(); ++part) {
    ASSIGN_OR_RETURN(totals.emplace_back(), Decode(progress.totals(part)));
    figures.push_back({RateOf(part, totals.back()), clipper.NormOf(step, part)});
  }
  if (std::ranges::count(plan_.untimed_steps, step) > 0) throughput_.Disturb();
  throughput_.OnStep(step, totals[0].examples, out_.now());
  deadline_.OnStep(out_.now());
  const std::vector<int> live = history_.Live();
  history_.RecordStep(totals, figures);
  for (const int part : live) {
    const int64_t skipped = history_[part].skipped_steps();
    if (!totals[part].nonfinite || !std::has_single_bit<uint64_t>(skipped)) continue;
    const std::string name = history_.NameOf(part);
    events_.Note("warning: ", name, name.empty() ? "" : " ", "skipped step ", progress.version(),
                 ", in which a loss or a gradient is NaN or infinite (", skipped, " so far)");
  }
  for (const auto& contribution : progress.contributions()) {
    workers_.Credit(WorkerId(contribution.worker()), contribution.slices());
  }
  WriteRecords();
  NoteStops(live);
  return absl::OkStatus();
}

void Training::Disqualify(int part) {
  if (history_[part].state() == proto::VariantStatus::DIVERGED) return;
  history_[part].End(proto::VariantStatus::DIVERGED);
  NoteStops({part});
}

void Training::NoteStops(absl::Span<const int> parts) {
  if (!plan_.has_variants) return;
  std::map<proto::VariantStatus::State, std::vector<std::string>> names;
  for (const int part : parts) names[history_[part].state()].push_back(history_.NameOf(part));
  for (const auto& [state, which] : names) {
    if (state == proto::VariantStatus::DIVERGED) {
      events_.Note("warning: ", Some(which), " diverged by step ", history_.step(),
                   ", and will have no model");
    } else if (state == proto::VariantStatus::HALVED) {
      events_.Note("halving stops ", Some(which));
    } else if (state == proto::VariantStatus::OUT_OF_PATIENCE) {
      events_.Note("patience has run out for ", Some(which));
    }
  }
}

absl::Status Training::OnSliceEvaluated(const proto::SliceEvaluated& result, Payload outputs) {
  if (!evaluation_) return absl::OkStatus();
  deadline_.OnEvaluatedSlice(out_.now());
  RETURN_IF_ERROR(evaluation_->Add(result, std::move(outputs)));
  nothing_new_ = evaluation_->HasPartOf(result.slice());
  return absl::OkStatus();
}

absl::Status Training::Advance() {
  if (!started_ && workers_.ready() >= min_workers_) {
    started_ = true;
    throughput_.Start(out_.now());
    deadline_.Restart(out_.now());
    proto::JobStatus status;
    workers_.Describe(status);
    out_.Log(status.parallelism());
  }
  RETURN_IF_ERROR(AdvanceEvaluation());
  AdvanceHooks();
  WriteRecords();
  if (started_ && workers_.Lease(shards_.version(), evaluation_)) deadline_.Extend(out_.now());
  return absl::OkStatus();
}

absl::Status Training::AdvanceEvaluation() {
  if (evaluation_ && evaluation_->complete())
    evaluated_.push_back(*std::exchange(evaluation_, std::nullopt));
  if (evaluation_ || !history_.awaits_evaluation() || shards_.version() != history_.step())
    return absl::OkStatus();
  const std::vector<int> live = history_.Live();
  if (evaluated_.size() < (plan_.job().has_ema() ? 2 : 1)) {
    evaluation_.emplace(WeightsId(history_.step(), /*ema=*/!evaluated_.empty()),
                        Slicing(plan_.message.eval_examples(), plan_.job().batch().slice()), live);
    throughput_.Disturb();
    return absl::OkStatus();
  }
  const double factor = history_[0].plateau().factor();
  RETURN_IF_ERROR(history_.RecordEvaluations(evaluated_, preprocessing_));
  if (!history_[0].awaits_hooks()) evaluated_.clear();
  WriteRecords();
  NoteStops(live);
  if (!plan_.has_variants && !finished() && history_[0].plateau().factor() != factor) {
    events_.Note("no improvement by step ", history_.step(), ", so the learning rate falls to ",
                 RateOf(0, {}));
  }
  return absl::OkStatus();
}

void Training::AdvanceHooks() {
  History& history = history_[0];
  if (!started_ || !history.awaits_hooks() || shards_.version() != history.step()) return;
  // Without a server, every worker is cut off, and none would do better than the one that was
  // asked.
  if (shards_.LongestAbsence()) return;
  throughput_.Disturb();
  const std::optional<proto::Decision> decision = hooks_.Advance(history, evaluated_);
  if (!decision) return;
  evaluated_.clear();
  history.RecordDecision(*decision);
  workers_.SetDecision(decision);
  deadline_.Restart(out_.now());
}

void Training::WriteRecords() {
  LinesByVariant all;
  int leader = 0;
  for (int part = 0; part < history_.size(); ++part) {
    const std::optional<History::Record> record = history_[part].TakeRecord();
    if (!record) continue;
    if (all.empty()) leader = history_.Ranking()[0];
    std::string name = history_.NameOf(part);
    if (std::string line = part == leader ? LogLine(*record, plan_, name) : ""; !line.empty())
      out_.Log(std::move(line));
    all.emplace_back(std::move(name), Payload(record->JsonLine()));
  }
  if (!all.empty()) SaveMetrics(std::move(all), /*replace=*/false);
}

void Training::SaveMetrics(LinesByVariant all, bool replace) {
  out_.Start(
      {TaskKind::kDisk, "save metrics"},
      [&store = store_, all = std::move(all), replace] {
        absl::Status status;
        for (const auto& [variant, lines] : all) {
          RunStore& own = store.Variant(variant);
          status.Update(replace ? own.ReplaceMetrics(lines) : own.AppendMetrics(lines));
        }
        return status;
      },
      [this](const absl::Status& status) { OnMetricsWritten(status); });
}

void Training::OnMetricsWritten(const absl::Status& status) {
  if (std::exchange(metrics_fail_, !status.ok()) || status.ok()) return;
  events_.Note("warning: ", status.message(), "; the lines will be written once they can be");
}

std::optional<WorkerSet::Owed> Training::Owed() const {
  if (evaluation_) return WorkerSet::Owed{std::nullopt, evaluation_->missing().lo};
  if (history_[0].awaits_hooks()) return std::nullopt;
  const Step step = shards_.version();
  const std::optional<int64_t> slice = shards_.FirstMissing();
  if (step == plan_.schedule.end() || !slice || *slice >= plan_.schedule.SlicesOf(step).count()) {
    return std::nullopt;
  }
  return WorkerSet::Owed{step, *slice};
}

bool Training::IsLate() const {
  return deadline_.Passed(out_.now(), workers_.PlannedSeconds(), workers_.GuessSeconds());
}

void Training::Heartbeat() {
  const absl::Time now = out_.now();
  const bool stood_still = now - std::exchange(last_heartbeat_, now) > 2 * kHeartbeat;
  if (stood_still || !started_ || workers_.ready() == 0 || !shards_.WaitingFor().empty()) {
    return deadline_.Restart(now);
  }
  // A step that is late already is not the one to try a benched worker on.
  if (!deadline_.missed()) workers_.UnbenchRecovered();
  if (!IsLate()) return;
  if (const std::optional<WorkerSet::Owed> owed = Owed(); owed && workers_.BenchFor(*owed)) {
    deadline_.OnMissed();
  }
}

std::string Training::WaitingFor() const {
  if (finished() && can_end()) return "";
  const int wanted = started_ ? 1 : min_workers_;
  if (const int ready = workers_.ready(); ready < wanted) {
    return wanted == 1 ? "a worker" : absl::StrCat(wanted - ready, " of ", wanted, " workers");
  }
  if (history_[0].awaits_hooks() && IsLate())
    return absl::StrCat("the program's hooks of step ", history_.step());
  const std::optional<WorkerSet::Owed> owed =
      started_ && (deadline_.missed() || IsLate()) ? Owed() : std::nullopt;
  return owed ? workers_.Describe(*owed) : "";
}

void Training::Describe(proto::JobStatus& status) const {
  history_.Describe(status);
  throughput_.Describe(status);
  reproducibility_.Describe(status);
}

}  // namespace tally
