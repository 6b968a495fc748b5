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

}  // namespace

void Coordinator::OnStarted() {
  if (job_) {
    Begin(*std::exchange(job_, std::nullopt));
  } else {
    registrar_ = std::make_unique<Registrar>(out(), open_, store_.first_weights());
  }
  heartbeat_at_ = now();
  give_up_at_ = now() + options_.patience;
  OnTick();
}

void Coordinator::Begin(OpenJob job) {
  run_ = std::make_unique<Run>(out(), std::move(job.job), std::move(job.checkpoints), options_.run,
                               store_);
}

void Coordinator::OnTick() {
  if (leave_at_ && ExitTime() > now()) out().WakeAt(ExitTime());
  if (leave_at_ || now() < heartbeat_at_) return;
  heartbeat_at_ = now() + kHeartbeat;
  out().WakeAt(heartbeat_at_);
  run_ ? run_->Heartbeat() : registrar_->Heartbeat();
  CheckPatience();
}

void Coordinator::CheckPatience() {
  if (now() < give_up_at_ && (!run_ || now() - run_->lacks_a_server_since() < options_.patience))
    return;
  Fail(absl::UnavailableError(absl::StrCat(
      "gave up after ", absl::FormatDuration(options_.patience), " of waiting for ", WaitingFor(),
      "; check that it runs and has this address, or raise --patience")));
}

std::string Coordinator::WaitingFor() const {
  return run_ ? run_->WaitingFor() : "a worker whose program registers the job";
}

void Coordinator::Stop(bool force) {
  run_ ? run_->halt().Stop(force)
       : Fail(absl::CancelledError("stopped before a program had registered the job"));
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
  if (leave_at_) return absl::OkStatus();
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
      if (run_) return run_->Export(link, header.export_request());
      return absl::FailedPreconditionError("no program has registered the job yet");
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
  if (leave_at_) {
    out().SendEnd(link, *outcome_);
  } else {
    RETURN_IF_ERROR(run_ ? run_->OnHello(link, hello) : registrar_->OnHello(link, hello));
  }
  peers_.insert(link);
  // Shard 0 is in this process.
  if (!hello.has_shard() || hello.shard().index() != 0) give_up_at_ = absl::InfiniteFuture();
  return absl::OkStatus();
}

void Coordinator::Forget(LinkId link, const std::string& reason) {
  if (run_) run_->exports().Forget(link);
  stop_clients_.erase(link);
  if (peers_.erase(link) == 0 || leave_at_) return;
  run_ ? run_->OnLinkDown(link, reason) : registrar_->OnLinkDown(link);
}

void Coordinator::AdvanceRegistrar() {
  registrar_->Advance();
  std::optional<absl::StatusOr<OpenJob>> job = registrar_->TakeJob();
  if (!job) return;
  if (!job->ok()) return Fail(job->status());
  Begin(**std::move(job));
  const std::unique_ptr<Registrar> registrar = std::move(registrar_);
  for (const auto& [link, hello] : registrar->peers()) {
    if (const absl::Status admitted = run_->OnHello(link, hello); !admitted.ok())
      OnBadMessage(link, admitted);
  }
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
  return std::max(*leave_at_, run_ ? run_->exports().last_sent_at() : *leave_at_) + kGoodbyeTime;
}

void Coordinator::SaveOutcome() {
  outcome_ = run_->outcome();
  out().Start(
      {TaskKind::kDisk, "save status"},
      [&store = store_, status = Status(/*with_curves=*/true)] {
        return store.SaveOutcome(status);
      },
      [this](const absl::Status& saved) {
        if (!saved.ok() && !outcome_->ok() && saved != *outcome_)
          out().Log(absl::StrCat("warning: ", saved.message()));
        outcome_->Update(saved);
        Announce();
      });
}

void Coordinator::Announce() {
  const bool is_stopped = absl::IsCancelled(*outcome_);
  // An interruption is meant for this process alone. The others wait for it to come back.
  if (is_stopped && !told_to_stop_) return out().Finish(*outcome_);
  AnswerClients();
  const std::set<LinkId> told = outcome_->ok() ? run_->DeliverModel() : std::set<LinkId>();
  for (const LinkId peer : peers_) {
    if (!told.contains(peer)) out().SendEnd(peer, *outcome_);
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
  if (outcome_->ok()) {
    run_->ExportFinalModels();
  } else if (run_) {
    run_->exports().Refuse(Prefixed("the job has ended", *outcome_));
  }
}

proto::JobStatus Coordinator::Status(bool with_curves) const {
  proto::JobStatus status;
  status.set_reproducible(true);
  if (run_) run_->Describe(status);
  if (run_ && with_curves) AddCurves(run_->history(), status);
  if (!outcome_) {
    status.set_waiting_for(WaitingFor());
    status.set_state(status.waiting_for().empty() ? proto::JobStatus::TRAINING
                                                  : proto::JobStatus::WAITING);
  } else if (outcome_->ok()) {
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
