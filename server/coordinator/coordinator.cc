#include "server/coordinator/coordinator.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"
#include "server/results/curves.h"

namespace tally {
namespace {

// How long peers get to close their links, and clients to take the next piece of an export.
constexpr absl::Duration kGoodbyeTime = absl::Seconds(5);
constexpr int kMostStages = 1000;
// Each stage counts its generations from a number of its own.
constexpr uint32_t kGenerationsPerStage = 1 << 20;

}  // namespace

void Coordinator::OnStarted() {
  if (job_) {
    Begin(*std::exchange(job_, std::nullopt));
  } else {
    registrar_ = std::make_unique<Registrar>(out(), open_, store_);
  }
  heartbeat_at_ = now();
  give_up_at_ = now() + options_.patience;
  OnTick();
}

void Coordinator::Begin(OpenJob job) {
  Run::Options options = options_.run;
  options.stage = job.stage;
  options.entropy += job.stage * kGenerationsPerStage;
  run_ = std::make_unique<Run>(out(), std::move(job.job), std::move(job.checkpoints), options,
                               *job.store);
}

Run* Coordinator::latest() const {
  return is_between_stages() ? finished_.back().get() : run_.get();
}

void Coordinator::OnTick() {
  if (leave_at_ && ExitTime() > now()) out().WakeAt(ExitTime());
  if (leave_at_ || now() < heartbeat_at_) return;
  heartbeat_at_ = now() + kHeartbeat;
  out().WakeAt(heartbeat_at_);
  run_ ? run_->Heartbeat() : registrar_->Heartbeat();
  for (const auto& [link, unused] : ahead_) out().Send(link).mutable_ping();
  CheckPatience();
}

void Coordinator::CheckPatience() {
  if (is_between_stages() && !outcome_ && !registrar_->has_worker() &&
      now() - stage_done_at_ > options_.stage_patience) {
    out().Log(absl::StrCat("no program has gone on to another job for ",
                           absl::FormatDuration(options_.stage_patience),
                           "; if one takes longer to, raise --patience"));
    return OnProgramEnded();
  }
  if (now() < give_up_at_ && (!run_ || now() - run_->lacks_a_server_since() < options_.patience))
    return;
  Fail(absl::UnavailableError(absl::StrCat(
      "gave up after ", absl::FormatDuration(options_.patience), " of waiting for ", WaitingFor(),
      "; check that it runs and has this address, or raise --patience")));
}

std::string Coordinator::WaitingFor() const {
  if (const std::string trouble = options_.store_trouble(); !trouble.empty())
    return absl::StrCat("the store (", trouble, ")");
  return run_ ? run_->WaitingFor() : "a worker whose program registers the job";
}

void Coordinator::Stop(bool force) {
  if (run_) return run_->halt().Stop(force);
  if (!is_between_stages())
    return Fail(absl::CancelledError("stopped before a program had registered the job"));
  // The program may be saving its results, so it is stopped only if it comes with another job.
  if (!force && !registrar_->has_worker()) return AnswerClients();
  Fail(absl::CancelledError("stopped after a job was done; the same command goes on from there"));
}

void Coordinator::RefuseToStop(const absl::Status& refusal) {
  told_to_stop_ = false;
  for (const LinkId client : std::exchange(stop_clients_, {})) {
    out().SendEnd(client, refusal);
    out().Close(client);
  }
}

void Coordinator::Fail(const absl::Status& error) {
  if (run_) return run_->Fail(error);
  if (outcome_) return;
  // Nothing has happened in the folder, which may be another job's, so nothing is written there.
  outcome_ = error;
  Announce();
}

void Coordinator::OnInterrupted() {
  interrupted_ = true;
  Stop(/*force=*/true);
}

void Coordinator::OnLinkDown(LinkId link, const std::string& reason) { Forget(link, reason); }

absl::Status Coordinator::OnMessage(LinkId link, Message message) {
  if (!peers_.contains(link)) return FromStranger(link, message.header);
  if (leave_at_ || deliveries_.Has(link) || ahead_.contains(link)) return absl::OkStatus();
  return run_ ? run_->OnMessage(link, message) : registrar_->OnMessage(link, std::move(message));
}

void Coordinator::OnBadMessage(LinkId link, const absl::Status& error) {
  out().SendEnd(link, error);
  out().Close(link);
  Forget(link, "refused");
  const std::string event =
      absl::StrCat("refused a peer: ", error.message().substr(0, error.message().find('\n')));
  run_ ? run_->events().Note(event) : out().Log(event);
}

absl::Status Coordinator::FromStranger(LinkId link, const proto::Header& header) {
  switch (header.kind_case()) {
    case proto::Header::kHello:
      return OnHello(link, header.hello());
    case proto::Header::kStatusRequest:
      *out().Send(link).mutable_status() = Status(header.status_request().curves());
      out().Close(link);
      return absl::OkStatus();
    case proto::Header::kExportRequest:
      if (latest() == nullptr)
        return absl::FailedPreconditionError("no program has registered the job yet");
      RETURN_IF_ERROR(latest()->Export(link, header.export_request()));
      if (is_between_stages()) latest()->ExportFinalModels();
      return absl::OkStatus();
    case proto::Header::kProgramEnded:
      out().Close(link);
      OnProgramEnded();
      return absl::OkStatus();
    case proto::Header::kStopRequest:
      told_to_stop_ = true;
      stop_clients_.insert(link);
      Stop(header.stop_request().force());
      return absl::OkStatus();
    default:
      return Unexpected(header);
  }
}

absl::Status Coordinator::OnHello(LinkId link, const proto::Hello& hello) {
  RETURN_IF_ERROR(CheckProtocol(hello));
  if (!Range{0, kMostStages}.Contains(hello.stage()))
    return InputError("a program may have at most ", kMostStages, " jobs; split it up");
  if (leave_at_) {
    out().SendEnd(link, *outcome_);
  } else {
    RETURN_IF_ERROR(Admit(link, hello));
    if (hello.has_shard()) shards_[link] = hello;
  }
  peers_.insert(link);
  // Shard 0 is in this process.
  if (!hello.has_shard() || hello.shard().index() != 0) give_up_at_ = absl::InfiniteFuture();
  return absl::OkStatus();
}

absl::Status Coordinator::Admit(LinkId link, const proto::Hello& hello) {
  if (hello.worker().has_plan() && latest() != nullptr && latest()->plan().workers_bring_model) {
    const int stage = latest()->stage() + (is_between_stages() ? 1 : 0);
    if (hello.stage() < stage) {
      deliveries_.CatchUp(link, store_, hello);
      return absl::OkStatus();
    }
    if (run_ && hello.stage() > stage) {
      ahead_[link] = hello;
      return absl::OkStatus();
    }
  }
  return run_ ? run_->OnHello(link, hello) : registrar_->OnHello(link, hello);
}

void Coordinator::Readmit(const std::map<LinkId, proto::Hello>& peers) {
  for (const auto& [link, hello] : peers) {
    if (const absl::Status admitted = Admit(link, hello); !admitted.ok())
      OnBadMessage(link, admitted);
  }
}

void Coordinator::Forget(LinkId link, const std::string& reason) {
  if (run_) run_->exports().Forget(link);
  for (const std::unique_ptr<Run>& run : finished_) run->exports().Forget(link);
  deliveries_.Forget(link);
  stop_clients_.erase(link);
  shards_.erase(link);
  ahead_.erase(link);
  if (peers_.erase(link) == 0 || leave_at_) return;
  run_ ? run_->OnLinkDown(link, reason) : registrar_->OnLinkDown(link);
}

void Coordinator::AdvanceRegistrar() {
  if (told_to_stop_ && registrar_->has_worker()) return Stop(/*force=*/false);
  registrar_->Advance();
  std::optional<absl::StatusOr<OpenJob>> job = registrar_->TakeJob();
  if (!job) return;
  if (!job->ok()) return Fail(job->status());
  Begin(**std::move(job));
  Readmit(std::exchange(registrar_, nullptr)->peers());
}

void Coordinator::Advance() {
  if (!run_ && !outcome_) AdvanceRegistrar();
  if (run_) run_->Advance();
  if (const auto refusal = run_ ? run_->halt().TakeRefusal() : std::nullopt) RefuseToStop(*refusal);
  if (run_ && run_->outcome() && !outcome_) SaveOutcome();
  if (!leave_at_) return;
  if (now() < *leave_at_ + kGoodbyeTime) AnswerClients();
  if (now() >= ExitTime()) out().Finish(*outcome_);
}

absl::Time Coordinator::ExitTime() const {
  if (peers_.empty() && !(run_ && run_->exports().sending()))
    return interrupted_ ? now() : *leave_at_;
  return std::max({*leave_at_, deliveries_.last_sent_at(),
                   run_ ? run_->exports().last_sent_at() : *leave_at_}) +
         kGoodbyeTime;
}

void Coordinator::SaveOutcome() {
  outcome_ = run_->outcome();
  out().Start(
      {TaskKind::kDisk, "save status"},
      [&store = run_->store(), status = Status(/*with_curves=*/true),
       state = run_->history()[0].loop_state()] { return store.SaveOutcome(status, state); },
      [this](const absl::Status& saved) {
        if (!saved.ok() && !outcome_->ok() && saved != *outcome_)
          out().Log(absl::StrCat("warning: ", saved.message()));
        outcome_->Update(saved);
        if (!outcome_->ok() || !run_->plan().workers_bring_model) return Announce();
        const bool may_continue = open_ && run_->plan().message.program().may_continue();
        DeliverModel(/*to_all=*/may_continue);
        may_continue ? AwaitNextStage() : Announce();
      });
}

void Coordinator::DeliverModel(bool to_all) {
  ProgramResult result = run_->Result();
  result.message.set_main(true);
  std::vector<LinkId> workers = run_->ReadyWorkers();
  if (to_all) workers.insert(workers.end(), peers_.begin(), peers_.end());
  for (const LinkId link : workers) {
    if (shards_.contains(link) || ahead_.contains(link) || deliveries_.Has(link)) continue;
    deliveries_.Start(link, run_->store(), result);
    result.message.set_main(false);
  }
}

void Coordinator::AwaitNextStage() {
  AnswerClients();
  outcome_.reset();
  stage_done_at_ = now();
  finished_.push_back(std::move(run_));
  registrar_ = std::make_unique<Registrar>(out(), open_, store_);
  Readmit(std::map(shards_));
  Readmit(std::exchange(ahead_, {}));
  if (interrupted_) Stop(/*force=*/true);
}

void Coordinator::OnProgramEnded() {
  if (run_ || outcome_ || registrar_->has_worker()) return;
  if (is_between_stages()) {
    run_ = std::move(finished_.back());
    finished_.pop_back();
    outcome_ = absl::OkStatus();
    return Announce();
  }
  // This process has taken the place of the one that ran the job.
  out().Start(
      {TaskKind::kDisk, "read status"}, [&store = store_] { return store.ReadOutcome(); },
      [this](const absl::StatusOr<proto::JobStatus>& status) {
        if (latest() != nullptr || outcome_ || !IsDone(status)) return;
        outcome_ = absl::OkStatus();
        Announce();
      });
}

void Coordinator::Announce() {
  const bool is_stopped = absl::IsCancelled(*outcome_);
  // An interruption is meant for this process alone. The others wait for it to come back.
  if (is_stopped && !told_to_stop_) return out().Finish(*outcome_);
  AnswerClients();
  for (const LinkId peer : peers_) {
    if (!deliveries_.Has(peer)) out().SendEnd(peer, *outcome_);
  }
  // A stopped job makes way at once for the one that resumes it.
  leave_at_ = now() + (is_stopped ? absl::ZeroDuration() : options_.linger);
  out().WakeAt(*leave_at_);
}

void Coordinator::AnswerClients() {
  for (const LinkId client : std::exchange(stop_clients_, {})) {
    *out().Send(client).mutable_status() = Status();
    out().Close(client);
  }
  if (!run_) return;
  if (outcome_->ok()) {
    run_->ExportFinalModels();
  } else {
    run_->exports().Refuse(Prefixed("the job has ended", *outcome_));
  }
}

proto::JobStatus Coordinator::Status(bool with_curves) const {
  proto::JobStatus status;
  status.set_reproducible(true);
  if (const Run* run = latest()) {
    run->Describe(status);
    if (with_curves) AddCurves(run->history(), status);
  }
  if (!outcome_ && !is_between_stages()) {
    status.set_waiting_for(WaitingFor());
    status.set_state(status.waiting_for().empty() ? proto::JobStatus::TRAINING
                                                  : proto::JobStatus::WAITING);
  } else if (!outcome_ || outcome_->ok()) {
    status.set_state(proto::JobStatus::DONE);
  } else if (absl::IsCancelled(*outcome_)) {
    status.set_state(proto::JobStatus::STOPPED);
  } else {
    status.set_state(proto::JobStatus::FAILED);
    status.set_error(outcome_->message());
  }
  return status;
}

}  // namespace tally
