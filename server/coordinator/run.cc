#include "server/coordinator/run.h"

#include <functional>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"
#include "job/attached_plan.h"
#include "server/results/step_time.h"
#include "server/store/resume_check.h"

namespace tally {

Run::Run(Outbox& out, PreparedJob job, FoundCheckpoints found, Options options, RunStore& store)
    : out_(out),
      job_(std::move(job)),
      options_(options),
      store_(store),
      events_(out),
      shards_(out, events_, plan_.layout, options.servers),
      workers_(out, events_, plan_.schedule, plan_.num_parts()),
      checkpoints_(out, events_, shards_, plan_.layout, store.checkpoints(), options.checkpoints,
                   std::move(found)),
      is_new_(checkpoints_.newest() == nullptr),
      id_(is_new_ ? options.entropy : checkpoints_.newest()->id().run()),
      first_weights_(out, shards_, job_.first_weights, plan_.layout.num_first_chunks(),
                     std::bind_front(&Run::Fail, this)),
      training_({out, events_, job_, shards_, workers_, store}, id_, options.min_workers,
                checkpoints_.newest()),
      halt_(out, shards_, checkpoints_),
      reader_(shards_, plan_.layout),
      exports_(out, plan_, reader_, store),
      final_models_({out, job_, reader_, training_, store}, std::bind_front(&Run::End, this)),
      snapshots_({plan_, shards_, training_, halt_, checkpoints_, exports_, final_models_}, id_) {
  const bool has_first_weights = std::exchange(job_.first_weights, nullptr) != nullptr;
  if (is_new_) {
    // The worker that has registered the job is part way through a run.
    if (!has_first_weights) Fail(LostRun());
  } else if (const auto reason = AdoptStart(*checkpoints_.newest(), job_.plan.message)) {
    events_.Note("cannot tell whether the program has been edited, since ", *reason);
  }
}

absl::Status Run::OnHello(LinkId link, const proto::Hello& hello) {
  RETURN_IF_ERROR(CheckRun(hello));
  if (hello.has_shard()) return shards_.OnHello(link, hello);
  return hello.has_worker() ? OnWorkerHello(link, hello) : Malformed("a Hello names no sender");
}

absl::Status Run::LostRun() const {
  return absl::DataLossError(absl::StrCat(
      "daemons at this address are part way through a run, but ", store_.folder().string(),
      " had no checkpoint of it; put that run's folder in its place, or, to train from the "
      "start, start all daemons again"));
}

absl::Status Run::CheckRun(const proto::Hello& hello) {
  if (hello.run() == 0 || hello.run() == id_ || hello.stage() != stage()) return absl::OkStatus();
  if (is_new_ && !training_.started()) Fail(LostRun());
  return absl::FailedPreconditionError(
      "this process belongs to another run than server 0 does; start it again to join that one");
}

absl::Status Run::OnWorkerHello(LinkId link, const proto::Hello& hello) {
  const proto::Hello::Worker& worker = hello.worker();
  RETURN_IF_ERROR(CheckWorkerFits(worker.has_plan() ? &worker.plan() : nullptr, plan_));
  if (worker.has_plan() && worker.plan().init_sha256() != plan_.message.init_sha256())
    RETURN_IF_ERROR(training_.reproducibility().Warn(std::string(kOtherFirstWeights)));
  // An id from the process before this one may be another worker's by now.
  const bool is_known = hello.generation() - options_.entropy < generations_;
  workers_.OnHello(link, WorkerId(is_known ? worker.id() : 0), worker.name());
  return absl::OkStatus();
}

// One worker that cannot even start does not end a job on which others are at work.
absl::Status Run::OnFailure(LinkId link, const absl::Status& error) {
  if (workers_.Has(link) && !workers_.IsReady(link) && workers_.ready() > 0) return error;
  Fail(error);
  return absl::OkStatus();
}

absl::Status Run::Export(LinkId client, const proto::ExportRequest& request) {
  ASSIGN_OR_RETURN(const int part, training_.history().Choose(request.variant()));
  exports_.Add(client, part);
  return absl::OkStatus();
}

absl::Status Run::OnMessage(LinkId link, const Message& message) {
  const proto::Header& header = message.header;
  if (header.has_end()) {
    const absl::Status error = Decode(header.end());
    if (error.ok() || absl::IsCancelled(error)) return Unexpected(header);
    return OnFailure(link, error);
  }
  if (const std::optional<int> shard = shards_.IndexOf(link)) return FromShard(*shard, message);
  // A claimant of a shard is not listened to before it has its place.
  return workers_.Has(link) ? FromWorker(link, message) : absl::OkStatus();
}

absl::Status Run::FromWorker(LinkId link, const Message& message) {
  const proto::Header& header = message.header;
  switch (header.kind_case()) {
    case proto::Header::kReady:
      RETURN_IF_ERROR(workers_.CheckReady(link, header.ready()));
      RETURN_IF_ERROR(training_.reproducibility().Check(workers_.Title(link), header.ready()));
      workers_.OnReady(link, header.ready());
      return absl::OkStatus();
    case proto::Header::kPong:
      workers_.OnPong(link, header.pong());
      return absl::OkStatus();
    case proto::Header::kSliceEvaluated:
      return training_.OnSliceEvaluated(header.slice_evaluated(), message.data);
    case proto::Header::kDecision:
      training_.OnDecision(link, header.decision());
      return absl::OkStatus();
    case proto::Header::kChunk:  // A repeat of its first weights.
      return plan_.workers_bring_model ? absl::OkStatus() : Unexpected(header);
    default:
      return Unexpected(header);
  }
}

absl::Status Run::FromShard(int shard, const Message& message) {
  const proto::Header& header = message.header;
  const bool is_current = shards_.HasLoaded(shard);
  switch (header.kind_case()) {
    case proto::Header::kPong:
      shards_.OnPong(shard, header.pong());
      return absl::OkStatus();
    case proto::Header::kLeave:
      shards_.OnLeave(shard);
      return absl::OkStatus();
    case proto::Header::kFull:
      if (is_current && !training_.finished())
        halt_.StopFor(TablesAreFull(shard, header.full().cap()));
      return absl::OkStatus();
    case proto::Header::kLoaded:
      if (const absl::Status loaded = shards_.OnLoaded(shard, header.loaded()); !loaded.ok()) {
        OnUnloadable(loaded);
      }
      return absl::OkStatus();
    case proto::Header::kProgress:
      if (!is_current) return absl::OkStatus();
      RETURN_IF_ERROR(shards_.OnProgress(shard, header.progress()));
      // Shard 0 has chunk 0, and a link that cannot break.
      return shard == 0 ? training_.OnProgress(header.progress(), *clipper_) : absl::OkStatus();
    case proto::Header::kMeasured:
      return is_current ? shards_.OnMeasured(shard, header.measured(), *clipper_)
                        : absl::OkStatus();
    case proto::Header::kHeld:
      shards_.OnHeld(shard, header.held());
      return absl::OkStatus();
    case proto::Header::kFetched:
      return is_current ? reader_.OnFetched(shard, header.fetched(), message.data)
                        : absl::OkStatus();
    case proto::Header::kSaved:
      return is_current ? checkpoints_.OnSaved(shard, header.saved()) : absl::OkStatus();
    default:
      return Unexpected(header);
  }
}

void Run::OnUnloadable(const absl::Status& error) {
  if (checkpoints_.newest() == nullptr) return Fail(error);
  const std::string trouble =
      absl::StrCat("cannot load the checkpoint of step ", checkpoints_.newest()->id().version(),
                   " (", error.message(), ")");
  if (checkpoints_.FallBack()) return events_.Note("warning: ", trouble, "; trying an older one");
  Fail(absl::DataLossError(absl::StrCat(
      trouble,
      ", and there is no older one; give each server the --out that it had, or gather all "
      "servers' checkpoints in each; to train from the start, delete ",
      store_.folder().string())));
}

void Run::OnLinkDown(LinkId link, const std::string& reason) {
  if (const std::optional<int> shard = shards_.IndexOf(link)) {
    events_.Note("lost the link to server ", *shard, " (", reason, ")");
  }
  shards_.Remove(link);
  workers_.Remove(link);
}

void Run::Heartbeat() {
  if (!over() && training()) training_.Heartbeat();
  halt_.Heartbeat();
  exports_.DropStalled(/*job_waits=*/ending() || plan_.layout.has_embeddings());
  shards_.Heartbeat();
  workers_.Heartbeat();
}

void Run::Fail(const absl::Status& error) {
  if (!over()) End(error);
}

void Run::End(const absl::Status& outcome) {
  outcome_ = outcome;
  final_models_.Abandon();
}

void Run::Advance() {
  if (over() || training_.TakeNothingNew()) return;
  if (shards_.TakeDisruption()) snapshots_.Abandon();
  if (const auto ended = checkpoints_.TakeOutcome()) OnCheckpointEnded(*ended);
  // What is being committed would be pruning what the shards are told to load.
  if (shards_.NeedsSetup() && !checkpoints_.committing() && !halt_.stopping()) SetUpShards();
  if (shards_.serving() && !training() && checkpoints_.newest() != nullptr && !halt_.stopping())
    BeginTraining();
  if (training()) {
    workers_.Welcome(welcome_);
    if (const absl::Status error = training_.Advance(); !error.ok()) return Fail(error);
  }
  const absl::Status stopped =
      halt_.Advance({training(), training_.finished(), training_.version()});
  if (!stopped.ok()) Fail(stopped);
  if (over() || !shards_.serving()) return;

  snapshots_.Advance(training(), ending());
  // Shards exit once the job is done, so an export that reads from them must be over first.
  if (ending() && final_models_.drafted() && !exports_.has_snapshot())
    final_models_.Publish(*checkpoints_.newest(),
                          [this](proto::JobStatus& status) { Describe(status); });
}

void Run::SetUpShards() {
  proto::Setup setup;
  setup.set_generation(options_.entropy + generations_++);
  *setup.mutable_layout() = plan_.layout.proto();
  for (const Plan::Part& part : plan_.parts)
    *setup.add_optimizers() = PinnedOptimizer(part.job, plan_.schedule);
  *setup.mutable_param_groups() = plan_.message.program().groups();
  *setup.mutable_batch() = plan_.job().batch();
  setup.set_stage(stage());
  setup.set_wire(plan_.job().wire());
  setup.set_staleness(plan_.job().staleness());
  setup.set_train_examples(plan_.schedule.examples_per_epoch());
  setup.set_steps(plan_.schedule.end().value());
  setup.set_awaits_verdicts(clipper_.emplace(plan_).needed());
  const std::vector<int64_t>& line_every = plan_.intervals.line_every();
  setup.mutable_measure_every()->Assign(line_every.begin(), line_every.end());
  if (plan_.job().has_ema()) setup.set_ema_decay(plan_.job().ema().decay());
  shards_.SetUp(std::move(setup), checkpoints_.newest());
  if (checkpoints_.newest() == nullptr) first_weights_.Start();
  halt_.OnNewGeneration();
}

void Run::BeginTraining() {
  const bool is_first = welcome_.generation() == 0;
  const bool is_rollback = checkpoints_.Resume();
  const proto::Manifest& checkpoint = *checkpoints_.newest();
  if (!is_first || !is_new_) {
    events_.Note(is_rollback ? "rolled back to" : "resuming from", " the checkpoint of step ",
                 checkpoint.id().version());
  }
  training_.ReturnTo(checkpoint);
  first_weights_.Close();
  out_.Start(
      {TaskKind::kDisk, "first weights"},
      [file = store_.first_weights()] {
        file.Remove();
        return true;
      },
      [](bool /*done*/) {});

  welcome_.set_generation(shards_.generation());
  welcome_.set_run(id_);
  *welcome_.mutable_plan() = plan_.message;
  welcome_.mutable_plan()->clear_probe();  // A server that starts again may have another worker's.
  welcome_.clear_servers();
  for (int i = 0; i < options_.servers; ++i) welcome_.add_servers(i == 0 ? "" : shards_.address(i));
}

void Run::OnCheckpointEnded(const Checkpoints::Outcome& outcome) {
  halt_.OnCheckpointEnded(outcome);
  if (outcome.status.ok()) return;
  if (checkpoints_.newest() == nullptr) return Fail(CannotWriteFirstCheckpoint(outcome.status));
  events_.Note("warning: cannot write a checkpoint (", outcome.status.message(), "); that of step ",
               checkpoints_.newest()->id().version(), " still stands");
  // A disk may have room again later, but a folder that is deleted does not come back.
  out_.Start(
      {TaskKind::kDisk, "check folder"}, [&store = store_] { return store.CheckFolder(); },
      [this](const absl::Status& status) {
        if (absl::IsNotFound(status)) Fail(status);
      });
}

ProgramResult Run::Result() const {
  proto::JobStatus status;
  Describe(status);
  ProgramResult result = ProgramResult::Of(plan_);
  result.message.set_json(ResultAndHistory(status, history()[0].Lines(), store_.folder()));
  const LoopState& state = history()[0].loop_state();
  result.message.mutable_state()->insert(state.begin(), state.end());
  return result;
}

absl::Time Run::lacks_a_server_since() const {
  const std::optional<ShardSet::Absence> absence = shards_.LongestAbsence();
  return absence ? absence->since : absl::InfiniteFuture();
}

std::string Run::WaitingFor() const {
  if (std::string server = shards_.WaitingFor(); !server.empty()) return server;
  if (!training()) return "the first checkpoint";
  if (std::string worker = training_.WaitingFor(); !worker.empty()) return worker;
  return halt_.under_way() && !halt_.settled() ? "the last checkpoint" : "";
}

void Run::Describe(proto::JobStatus& status) const {
  training_.Describe(status);
  workers_.Describe(status);
  shards_.Describe(status);
  events_.Describe(status);
  if (status.has_step_time())
    *status.mutable_step_time() = ExplainStep(status.step_time(), shards_.ApplySeconds());
  if (const proto::Manifest* newest = checkpoints_.newest()) {
    status.set_checkpoint(newest->id().version());
  }
  status.set_stage(stage());
  status.set_rollbacks(checkpoints_.rollbacks());
  final_models_.Describe(status);
}

}  // namespace tally
