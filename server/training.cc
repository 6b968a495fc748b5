#include "server/training.h"

#include <bit>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/errors.h"
#include "common/wire.h"

namespace tally {
namespace {

// At most this many epochs get a line of their own; metrics.jsonl has them all.
constexpr int64_t kLoggedEpochs = 50;

std::string EpochLine(const History::Record& record, double loss, int64_t epochs) {
  std::string line = absl::StrFormat("epoch %d/%d: train loss %.4g", record.epoch, epochs, loss);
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
      history_(HistoryAt(checkpoint)),
      speedometer_(job_.schedule.end()) {
  if (checkpoint == nullptr) return;
  arithmetic_ = checkpoint->arithmetic();
  mixed_ = checkpoint->mixed();
}

History Training::HistoryAt(const proto::Manifest* checkpoint) const {
  if (checkpoint == nullptr) return {job_.plan, job_.schedule};
  return {job_.plan, job_.schedule, Step(checkpoint->id().version()), checkpoint->history()};
}

void Training::ReturnTo(const proto::Manifest& checkpoint) {
  history_ = HistoryAt(&checkpoint);
  evaluation_.reset();
  out_.Start(
      TaskKind::kDisk,
      [&store = store_, lines = history_.earlier_lines()] { return store.ReplaceMetrics(lines); },
      [this](const absl::Status& status) { OnMetricsWritten(status); });
}

void Training::Complete(proto::Manifest& manifest) const {
  *manifest.mutable_history() = history_.Save();
  *manifest.mutable_arithmetic() = arithmetic_;
  manifest.set_mixed(mixed_);
}

absl::Status Training::Vet(const std::string& worker, const proto::ArithmeticClass& arithmetic) {
  if (arithmetic_.hash().empty()) arithmetic_ = arithmetic;
  if (arithmetic.hash() == arithmetic_.hash()) return absl::OkStatus();
  const std::string difference =
      absl::StrCat(worker, " rounds differently: its class is ", DescribeClass(arithmetic),
                   ", and the job's is ", DescribeClass(arithmetic_));
  constexpr std::string_view kRemedy = "use one kind of processor, or start the job with 'cpu_isa'";
  if (job_.plan.job().reproducible() == proto::Job::REQUIRE) {
    return absl::FailedPreconditionError(
        absl::StrCat(difference, "; the job has 'reproducible: require', so ", kRemedy));
  }
  mixed_ = true;
  journal_.Note("warning: ", difference, "; this run will not repeat byte for byte; ", kRemedy);
  return absl::OkStatus();
}

absl::Status Training::OnProgress(const proto::Progress& progress) {
  if (Version(progress.version()) != history_.step() + 1) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Totals totals, Decode(progress.totals()));
  speedometer_.OnStep(history_.step(), totals.examples, out_.now());
  deadline_.OnStep(out_.now());
  history_.RecordStep(totals);
  if (totals.nonfinite && std::has_single_bit<uint64_t>(history_.skipped_steps())) {
    journal_.Note("warning: skipped step ", progress.version(),
                  ", in which a loss or a gradient is NaN or infinite (", history_.skipped_steps(),
                  " so far)");
  }
  for (const auto& contribution : progress.contributions()) {
    roster_.Credit(WorkerId(contribution.worker()), contribution.slices());
  }
  WriteRecord();
  return absl::OkStatus();
}

absl::Status Training::OnSliceEvaluated(const proto::SliceEvaluated& result) {
  if (!evaluation_) return absl::OkStatus();
  deadline_.OnEvaluatedSlice(out_.now());
  return evaluation_->Add(result);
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
  WriteRecord();
  if (started_ && roster_.Lease(shards_.version(), evaluation_)) deadline_.Extend(out_.now());
}

void Training::AdvanceEvaluation() {
  const proto::Job& job = job_.plan.job();
  if (evaluation_ && evaluation_->complete()) {
    history_.RecordEvaluation(evaluation_->Result(/*with_accuracy=*/job.loss() != proto::Job::MSE));
    evaluation_.reset();
  }
  if (!evaluation_ && history_.awaits_evaluation() && shards_.version() == history_.step()) {
    evaluation_.emplace(history_.step(), Slicing(job_.plan.eval_examples(), job.batch().slice()));
    speedometer_.Disturb();
  }
}

void Training::WriteRecord() {
  const std::optional<History::Record> record = history_.TakeRecord();
  if (!record) return;
  const int64_t epochs = job_.schedule.epochs();
  if (record->epoch_loss && (epochs - record->epoch) % CeilDiv(epochs, kLoggedEpochs) == 0) {
    out_.Log(EpochLine(*record, *record->epoch_loss, epochs));
  }
  out_.Start(
      TaskKind::kDisk,
      [&store = store_, line = Payload(record->JsonLine())] { return store.AppendMetrics(line); },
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
  if (finished() || step == job_.schedule.end() || !slice ||
      *slice >= job_.schedule.SlicesOf(step).count()) {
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
  if (finished()) return "";
  const int wanted = started_ ? 1 : min_workers_;
  if (const int ready = roster_.ready(); ready < wanted) {
    return wanted == 1 ? "a worker" : absl::StrCat(wanted - ready, " of ", wanted, " workers");
  }
  const std::optional<Roster::Owed> owed =
      started_ && (deadline_.missed() || IsLate()) ? Owed() : std::nullopt;
  return owed ? roster_.Describe(*owed) : "";
}

void Training::Describe(proto::JobStatus& status) const {
  history_.Describe(status);
  speedometer_.Describe(status);
  status.set_reproducible(!mixed_);
}

}  // namespace tally
