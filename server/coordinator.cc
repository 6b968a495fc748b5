#include "server/coordinator.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/errors.h"
#include "common/safetensors.h"
#include "common/sha256.h"
#include "common/wire.h"

namespace tally {
namespace {

constexpr size_t kExportPiece = size_t{1} << 20;

// How long peers get to take their leave.
constexpr absl::Duration kFarewell = absl::Seconds(5);

// At most this many epochs get a line of their own; metrics.jsonl has them all.
constexpr int64_t kLoggedEpochs = 50;

proto::Setup SetupFor(const PreparedJob& job, uint64_t generation) {
  proto::Setup setup;
  setup.set_generation(generation);
  *setup.mutable_layout() = job.layout.proto();
  *setup.add_optimizers() = job.plan.job().optimizer();
  *setup.mutable_batch() = job.plan.job().batch();
  setup.set_train_examples(job.plan.train_examples());
  setup.set_steps(job.schedule.end().value());
  return setup;
}

std::string EpochLine(const History::Record& record, double loss, int64_t epochs) {
  std::string line = absl::StrFormat("epoch %d/%d: train loss %.4g", record.epoch, epochs, loss);
  if (record.eval) absl::StrAppend(&line, ", ", DescribeEvaluation(*record.eval));
  return line;
}

}  // namespace

Coordinator::Coordinator(PreparedJob job, Options options, RunStore& store)
    : job_(std::move(job)),
      options_(options),
      store_(store),
      roster_(out(), job_.schedule),
      history_(job_.schedule, job_.plan.eval_examples() > 0) {
  if (job_.plan.eval_examples() > 0) {
    next_evaluated_ = job_.schedule.NextEpochEnd(Version(0)).value_or(Version(0));
  }
}

void Coordinator::OnStarted() {
  shards_ = std::make_unique<ShardSet>(out(), job_.layout, options_.servers,
                                       SetupFor(job_, options_.generation),
                                       std::move(job_.first_weights));
  WatchForSilence();
}

void Coordinator::OnTick() {
  if (phase_ >= Phase::kSaving) return;
  const std::optional<ShardSet::Absence> absence = shards_->LongestAbsence();
  const bool is_alone = peers_.size() <= 1;  // Shard 0 is in this process.
  if ((absence && now() >= absence->since + options_.patience) ||
      (is_alone && now() >= alone_since_ + options_.patience)) {
    End(absl::UnavailableError(absl::StrCat(
        "gave up after ", absl::FormatDuration(options_.patience), " of waiting for ", WaitingFor(),
        "; check that it runs and has this address, or raise --patience")));
  }
}

void Coordinator::OnLinkDown(LinkId link, const std::string& reason) { Forget(link, reason); }

absl::Status Coordinator::OnMessage(LinkId link, Message message) {
  if (!peers_.contains(link)) return FromStranger(link, message.header);
  if (phase_ >= Phase::kSaving) return absl::OkStatus();
  if (message.header.has_end()) {
    const absl::Status error = Decode(message.header.end());
    if (error.ok()) return Unexpected(message.header);
    End(error);
    return absl::OkStatus();
  }
  if (const std::optional<int> shard = shards_->IndexOf(link)) return FromShard(*shard, message);
  // A link that its peer has replaced may still deliver a little.
  return roster_.Has(link) ? FromWorker(link, message.header) : absl::OkStatus();
}

void Coordinator::OnBadMessage(LinkId link, const absl::Status& error) {
  out().SendEnd(link, error);
  out().Close(link);
  Forget(link, "refused");
  if (absl::IsDataLoss(error)) return End(error);
  out().Log(absl::StrCat("refused a peer: ", error.message()));
}

absl::Status Coordinator::FromStranger(LinkId link, const proto::Header& header) {
  switch (header.kind_case()) {
    case proto::Header::kHello:
      return OnHello(link, header.hello());
    case proto::Header::kStatusRequest:
      *out().Send(link).mutable_status() = Status();
      out().Close(link);
      return absl::OkStatus();
    case proto::Header::kExportRequest:
      exports_.insert(link);
      return absl::OkStatus();
    default:
      return Unexpected(header);
  }
}

absl::Status Coordinator::OnHello(LinkId link, const proto::Hello& hello) {
  RETURN_IF_ERROR(CheckHello(hello, options_.generation));
  if (phase_ < Phase::kSaving) {
    if (hello.sender_case() == proto::Hello::SENDER_NOT_SET) {
      return Malformed("a Hello names no sender");
    }
    RETURN_IF_ERROR(hello.has_shard() ? shards_->OnHello(link, hello)
                                      : roster_.OnHello(link, hello.worker()));
  }
  peers_.insert(link);
  if (announced_at_) out().SendEnd(link, outcome_);
  return absl::OkStatus();
}

absl::Status Coordinator::FromWorker(LinkId link, const proto::Header& header) {
  if (header.has_ready()) return roster_.OnReady(link, header.ready());
  if (!header.has_slice_evaluated()) return Unexpected(header);
  return evaluation_ ? evaluation_->Add(header.slice_evaluated()) : absl::OkStatus();
}

absl::Status Coordinator::FromShard(int shard, const Message& message) {
  RETURN_IF_ERROR(shards_->OnMessage(shard, message));
  // Shard 0 has chunk 0 and a link that cannot break, so it reports every step.
  const proto::Progress& progress = message.header.progress();
  if (shard != 0 || Version(progress.version()) != history_.step() + 1) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Totals totals, Decode(progress.totals()));
  history_.RecordStep(totals, now());
  for (const auto& contribution : progress.contributions()) {
    roster_.Credit(WorkerId(contribution.worker()), contribution.slices());
  }
  return absl::OkStatus();
}

void Coordinator::Forget(LinkId link, const std::string& reason) {
  exports_.erase(link);
  if (peers_.erase(link) == 0 || phase_ >= Phase::kSaving) return;
  if (const std::optional<int> shard = shards_->IndexOf(link)) {
    out().Log(absl::StrCat("lost the link to server ", *shard, " (", reason, ")"));
    shards_->Remove(link);
  } else if (const std::optional<std::string> worker = roster_.Remove(link)) {
    out().Log(absl::StrCat(*worker, " left"));
  }
  WatchForSilence();
}

void Coordinator::WatchForSilence() {
  alone_since_ = now();
  out().WakeAt(now() + options_.patience);
}

void Coordinator::Advance() {
  if (phase_ < Phase::kSaving && shards_->all_set_up()) {
    if (welcome_.servers().empty()) {
      welcome_.set_generation(options_.generation);
      *welcome_.mutable_plan() = job_.plan;
      for (int i = 0; i < options_.servers; ++i) {
        welcome_.add_servers(i == 0 ? "" : shards_->address(i));
      }
    }
    roster_.Welcome(welcome_);
    AdvanceTraining();
    AdvanceSnapshots();
  }
  if (!announced_at_) return;

  for (const LinkId client : std::exchange(exports_, {})) {
    if (outcome_.ok()) {
      SendExport(client, job_.schedule.end(), final_model_);
    } else {
      out().SendEnd(client, Prefixed("the job has failed", outcome_));
      out().Close(client);
    }
  }
  if (now() >=
      *announced_at_ + options_.linger + (peers_.empty() ? absl::ZeroDuration() : kFarewell)) {
    out().Finish(outcome_);
  }
}

void Coordinator::AdvanceTraining() {
  if (phase_ == Phase::kAssembling) {
    if (roster_.ready() < options_.min_workers) return;
    phase_ = Phase::kTraining;
    history_.StartClock(now());
    out().Log(Status().parallelism());
  }
  AdvanceEvaluation();
  WriteRecords();
  roster_.Lease(shards_->version(), evaluation_
                                        ? std::optional<Roster::PendingEvaluation>(
                                              {evaluation_->version(), evaluation_->slices()})
                                        : std::nullopt);
}

void Coordinator::AdvanceEvaluation() {
  const proto::Job& job = job_.plan.job();
  if (evaluation_ && evaluation_->complete()) {
    history_.EndEvaluation(evaluation_->Result(/*with_accuracy=*/job.loss() != proto::Job::MSE));
    next_evaluated_ = job_.schedule.NextEpochEnd(evaluation_->version());
    evaluation_.reset();
  }
  if (!next_evaluated_) return shards_->Pin({}, job_.schedule.end());

  // Training may run one epoch ahead of the evaluation.
  const Version limit = job_.schedule.NextEpochEnd(*next_evaluated_).value_or(*next_evaluated_);
  shards_->Pin({*next_evaluated_, limit}, limit);
  if (!evaluation_ && shards_->version() >= *next_evaluated_) {
    evaluation_.emplace(*next_evaluated_, Slicing(job_.plan.eval_examples(), job.batch().slice()));
    history_.BeginEvaluation();
  }
}

void Coordinator::WriteRecords() {
  const int64_t epochs = job_.schedule.epochs();
  std::string lines;
  for (const History::Record& record : history_.TakeRecords()) {
    lines += record.JsonLine();
    if (record.epoch_loss && (epochs - record.epoch) % CeilDiv(epochs, kLoggedEpochs) == 0) {
      out().Log(EpochLine(record, *record.epoch_loss, epochs));
    }
  }
  if (lines.empty()) return;
  out().Start(
      TaskKind::kSave,
      [&store = store_, lines = std::move(lines)] { return store.AppendMetrics(lines); },
      [this](const absl::Status& status) {
        if (!status.ok()) End(status);
      });
}

void Coordinator::AdvanceSnapshots() {
  const Version end = job_.schedule.end();
  const bool trained = phase_ == Phase::kTraining && shards_->version() == end && !next_evaluated_;
  if (const std::optional<ShardSet::Snapshot> snapshot = shards_->TakeSnapshot()) {
    Payload file = EncodeSafetensors(job_.layout, snapshot->chunks);
    for (const LinkId client : std::exchange(exports_, {})) {
      SendExport(client, snapshot->version, file);
    }
    if (trained && snapshot->version == end) return SaveModel(std::move(file));
  }
  if (!shards_->gathering() && (trained || !exports_.empty())) shards_->BeginSnapshot();
}

void Coordinator::SendExport(LinkId client, Version version, const Payload& file) {
  for (size_t at = 0; at < file.size(); at += kExportPiece) {
    proto::ExportPiece& piece =
        *out().Send(client, file.Subcord(at, kExportPiece)).mutable_export_piece();
    piece.set_version(version.value());
    piece.set_file_bytes(static_cast<int64_t>(file.size()));
  }
  out().Close(client);
}

void Coordinator::SaveModel(Payload file) {
  phase_ = Phase::kSaving;
  final_model_ = std::move(file);
  out().Start(
      TaskKind::kSave,
      [&store = store_, file = final_model_] {
        return std::pair(store.SaveModel(file), Sha256(file));
      },
      [this](const std::pair<absl::Status, std::string>& saved) {
        if (saved.first.ok()) digest_ = saved.second;
        End(saved.first);
      });
}

void Coordinator::End(const absl::Status& outcome) {
  if (phase_ == Phase::kOver) return;
  phase_ = Phase::kOver;
  outcome_ = outcome;
  out().Start(
      TaskKind::kSave, [&store = store_, status = Status()] { return store.SaveOutcome(status); },
      [this](const absl::Status& saved) {
        outcome_.Update(saved);
        for (const LinkId peer : peers_) out().SendEnd(peer, outcome_);
        announced_at_ = now();
        out().WakeAt(now() + options_.linger);
        out().WakeAt(now() + options_.linger + kFarewell);
      });
}

proto::JobStatus Coordinator::Status() const {
  proto::JobStatus status;
  history_.Describe(status);
  roster_.Describe(status);
  shards_->Describe(status);
  if (phase_ == Phase::kOver) {
    status.set_state(outcome_.ok() ? proto::JobStatus::DONE : proto::JobStatus::FAILED);
    status.set_error(outcome_.message());
    status.set_digest(digest_);
  } else {
    status.set_waiting_for(WaitingFor());
    status.set_state(status.waiting_for().empty() ? proto::JobStatus::TRAINING
                                                  : proto::JobStatus::WAITING);
  }
  return status;
}

std::string Coordinator::WaitingFor() const {
  if (const std::optional<ShardSet::Absence> absence = shards_->LongestAbsence()) {
    return absl::StrCat("server ", absence->shard);
  }
  const int wanted = phase_ == Phase::kAssembling ? options_.min_workers : 1;
  if (roster_.ready() >= wanted) return "";
  return wanted == 1 ? "a worker"
                     : absl::StrCat(wanted - roster_.ready(), " of ", wanted, " workers");
}

}  // namespace tally
