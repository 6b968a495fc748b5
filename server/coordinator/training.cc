#include "server/coordinator/training.h"

#include <bit>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/protocol/wire.h"
#include "job/program_probe.h"

namespace tally {
namespace {

// At most this many epochs get a line of their own; metrics.jsonl has them all.
constexpr int64_t kLoggedEpochs = 50;
constexpr size_t kMaxDoubt = 400;

std::string EpochLine(const History::Record& record, double loss, int64_t epochs,
                      const std::string& leader) {
  std::string line = absl::StrFormat("epoch %d/%d: %strain loss %.4g", record.epoch, epochs,
                                     leader.empty() ? "" : leader + " leads, ", loss);
  if (record.eval) absl::StrAppend(&line, ", ", DescribeEvaluation(*record.eval));
  return line;
}

}  // namespace

Training::Training(Context context, int min_workers, const proto::Manifest* checkpoint)
    : out_(context.out),
      journal_(context.journal),
      job_(context.job),
      shards_(context.shards),
      roster_(context.roster),
      store_(context.store),
      min_workers_(min_workers),
      standings_(job_, checkpoint),
      speedometer_(job_.schedule.end()) {
  if (checkpoint == nullptr) return;
  arithmetic_ = checkpoint->arithmetic();
  mixed_ = checkpoint->mixed();
}

void Training::ReturnTo(const proto::Manifest& checkpoint) {
  standings_ = Standings(job_, &checkpoint);
  evaluation_.reset();
  LinesByVariant all;
  // A sweep's own file is empty until there is a winner.
  if (!job_.plan.variants().empty()) all.emplace_back();
  for (int part = 0; part < standings_.size(); ++part)
    all.emplace_back(standings_.NameOf(part), standings_[part].earlier_lines());
  SaveMetrics(std::move(all), /*replace=*/true);
}

void Training::Complete(proto::Manifest& manifest) const {
  standings_.Save(manifest);
  *manifest.mutable_arithmetic() = arithmetic_;
  manifest.set_mixed(mixed_);
}

absl::Status Training::Vet(const std::string& worker, const proto::Ready& ready) {
  for (const std::string& doubt : ready.doubts()) {
    RETURN_IF_ERROR(Doubt(Printable(doubt.substr(0, kMaxDoubt))));
  }
  const proto::ArithmeticClass& arithmetic = ready.arithmetic();
  if (arithmetic_.hash().empty()) arithmetic_ = arithmetic;
  // A program that does not repeat itself has no class to compare.
  if (arithmetic.hash() == arithmetic_.hash() || (job_.plan.has_program() && mixed_))
    return absl::OkStatus();
  return Doubt(absl::StrCat(worker, " rounds differently: its class is ", DescribeClass(arithmetic),
                            ", and the job's is ", DescribeClass(arithmetic_)),
               job_.plan.has_program()
                   ? "use one kind of processor, and the same program and libraries"
                   : "use one kind of processor, or start the job with 'cpu_isa'");
}

absl::Status Training::Doubt(const std::string& reason, std::string_view remedy) {
  if (job_.plan.job().reproducible() == proto::Job::REQUIRE) {
    return absl::FailedPreconditionError(absl::StrCat(
        reason, "; the job has 'reproducible: require'", remedy.empty() ? "" : ", so ", remedy));
  }
  mixed_ = true;
  if (doubts_.insert(reason).second) {
    journal_.Note("warning: ", reason, "; this run will not repeat byte for byte",
                  remedy.empty() ? "" : "; ", remedy);
  }
  return absl::OkStatus();
}

absl::Status Training::OnProgress(const proto::Progress& progress) {
  const Step step = standings_.step();

  if (Version(progress.version()) != step + 1) return absl::OkStatus();
  if (progress.totals_size() != standings_.size()) return Malformed("a part has no totals");
  std::vector<Totals> totals;
  for (const proto::Totals& each : progress.totals()) {
    ASSIGN_OR_RETURN(totals.emplace_back(), Decode(each));
  }
  // Like its start, these two audits are what a program pays once, however long it runs.
  const bool has_audit = step + 1 == Step(kFirstAuditStep) || step + 1 == job_.schedule.end();
  if (job_.plan.has_program() && has_audit && step > Step(0)) speedometer_.Disturb();
  speedometer_.OnStep(step, totals[0].examples, out_.now());
  deadline_.OnStep(out_.now());
  const std::vector<int> live = standings_.Live();
  standings_.RecordStep(totals);
  for (const int part : live) {
    const int64_t skipped = standings_[part].skipped_steps();
    if (!totals[part].nonfinite || !std::has_single_bit<uint64_t>(skipped)) continue;
    const std::string name = standings_.NameOf(part);
    journal_.Note("warning: ", name, name.empty() ? "" : " ", "skipped step ", progress.version(),
                  ", in which a loss or a gradient is NaN or infinite (", skipped, " so far)");
  }
  for (const auto& contribution : progress.contributions()) {
    roster_.Credit(WorkerId(contribution.worker()), contribution.slices());
  }
  WriteRecords();
  NoteStops(live);
  return absl::OkStatus();
}

void Training::Disqualify(int part) {
  standings_[part].End(proto::VariantStatus::DIVERGED);
  NoteStops({part});
}

void Training::NoteStops(absl::Span<const int> parts) {
  if (job_.plan.variants().empty()) return;
  std::map<proto::VariantStatus::State, std::vector<std::string>> names;
  for (const int part : parts) names[standings_[part].state()].push_back(standings_.NameOf(part));
  for (const auto& [state, which] : names) {
    if (state == proto::VariantStatus::DIVERGED) {
      journal_.Note("warning: ", Some(which), " diverged by step ", standings_.step(),
                    ", and will have no model");
    } else if (state == proto::VariantStatus::HALVED) {
      journal_.Note("halving stops ", Some(which));
    } else if (state == proto::VariantStatus::OUT_OF_PATIENCE) {
      journal_.Note("patience has run out for ", Some(which));
    }
  }
}

absl::Status Training::OnSliceEvaluated(const proto::SliceEvaluated& result) {
  if (!evaluation_) return absl::OkStatus();
  deadline_.OnEvaluatedSlice(out_.now());
  RETURN_IF_ERROR(evaluation_->Add(result));
  lull_ = evaluation_->HasPartOf(result.slice());
  return absl::OkStatus();
}

void Training::Advance() {
  if (!started_ && roster_.ready() >= min_workers_) {
    started_ = true;
    speedometer_.Start(out_.now());
    deadline_.Restart(out_.now());
    proto::JobStatus status;
    roster_.Describe(status);
    out_.Log(status.parallelism());
  }
  AdvanceEvaluation();
  WriteRecords();
  if (started_ && roster_.Lease(shards_.version(), evaluation_)) deadline_.Extend(out_.now());
}

void Training::AdvanceEvaluation() {
  if (evaluation_ && evaluation_->complete()) {
    const std::vector<int> live = standings_.Live();
    standings_.RecordEvaluation(*evaluation_);
    evaluation_.reset();
    WriteRecords();
    NoteStops(live);
  }
  if (!evaluation_ && standings_.awaits_evaluation() && shards_.version() == standings_.step()) {
    evaluation_.emplace(standings_.step(),
                        Slicing(job_.plan.eval_examples(), job_.plan.job().batch().slice()),
                        standings_.Live());
    speedometer_.Disturb();
  }
}

void Training::WriteRecords() {
  const int64_t epochs = job_.schedule.epochs();
  LinesByVariant all;
  int leader = 0;
  for (int part = 0; part < standings_.size(); ++part) {
    const std::optional<History::Record> record = standings_[part].TakeRecord();
    if (!record) continue;
    if (all.empty()) leader = standings_.Ranking()[0];
    std::string name = standings_.NameOf(part);
    if (record->epoch_loss && (epochs - record->epoch) % CeilDiv(epochs, kLoggedEpochs) == 0 &&
        part == leader) {
      out_.Log(EpochLine(*record, *record->epoch_loss, epochs, name));
    }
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
  journal_.Note("warning: ", status.message(), "; the lines will be written once they can be");
}

std::optional<Roster::Owed> Training::Owed() const {
  if (evaluation_) return Roster::Owed{std::nullopt, evaluation_->missing().lo};
  const Step step = shards_.version();
  const std::optional<int64_t> slice = shards_.FirstMissing();
  if (step == job_.schedule.end() || !slice || *slice >= job_.schedule.SlicesOf(step).count()) {
    return std::nullopt;
  }
  return Roster::Owed{step, *slice};
}

bool Training::IsLate() const {
  return deadline_.Passed(out_.now(), roster_.PlannedSeconds(), roster_.GuessSeconds());
}

void Training::Heartbeat() {
  const absl::Time now = out_.now();
  const bool stood_still = now - std::exchange(last_heartbeat_, now) > 2 * kHeartbeat;
  if (stood_still || !started_ || roster_.ready() == 0 || !shards_.WaitingFor().empty()) {
    return deadline_.Restart(now);
  }
  // A step that is late already is not the one to try a doubtful worker on.
  if (!deadline_.missed()) roster_.PardonTheFit();
  if (!IsLate()) return;
  if (const std::optional<Roster::Owed> owed = Owed(); owed && roster_.BenchFor(*owed)) {
    deadline_.OnMissed();
  }
}

std::string Training::WaitingFor() const {
  // An attached program must be there to take its model.
  if (finished() && (!job_.plan.has_program() || roster_.ready() > 0)) return "";
  const int wanted = started_ ? 1 : min_workers_;
  if (const int ready = roster_.ready(); ready < wanted) {
    return wanted == 1 ? "a worker" : absl::StrCat(wanted - ready, " of ", wanted, " workers");
  }
  const std::optional<Roster::Owed> owed =
      started_ && (deadline_.missed() || IsLate()) ? Owed() : std::nullopt;
  return owed ? roster_.Describe(*owed) : "";
}

void Training::Describe(proto::JobStatus& status) const {
  standings_.Describe(status);
  speedometer_.Describe(status);
  status.set_reproducible(!mixed_);
}

}  // namespace tally
