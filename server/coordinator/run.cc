#include "server/coordinator/run.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/protocol/plan.h"
#include "common/protocol/wire.h"
#include "job/attached_plan.h"
#include "job/program_probe.h"
#include "server/coordinator/outputs.h"
#include "server/results/step_time.h"
#include "server/store/resume_check.h"

namespace tally {
namespace {

// How long a process that is told to exit waits for a checkpoint that is not being written yet.
constexpr absl::Duration kHaltPatience = absl::Seconds(5);

}  // namespace

Run::Run(Outbox& out, PreparedJob job, FoundCheckpoints found, Options options, RunStore& store)
    : out_(out),
      job_(std::move(job)),
      options_(options),
      store_(store),
      events_(out),
      shards_(out, events_, job_.layout, options.servers),
      workers_(out, events_, job_.schedule, job_.layout.num_parts()),
      checkpoints_(out, events_, shards_, job_.layout, store.checkpoints(), options.checkpoints,
                   std::move(found)),
      training_({out, events_, job_, shards_, workers_, store}, options.min_workers,
                checkpoints_.newest()),
      exports_(out, job_.layout),
      is_new_(checkpoints_.newest() == nullptr),
      id_(is_new_ ? options.entropy : checkpoints_.newest()->id().run()) {
  if (is_new_) {
    // The worker that has registered the job is part way through a run.
    if (job_.first_weights.empty()) Fail(LostRun());
    return;
  }
  job_.first_weights.clear();
  // Programs that register now are compared with the one that began the run.
  const proto::Plan& began = checkpoints_.newest()->plan();
  job_.plan.set_init_sha256(began.init_sha256());
  if (!began.has_program()) return;
  if (const auto reason = WhyEditsMayNotShow(began.probe(), job_.plan.probe()))
    events_.Note("cannot tell whether the program has been edited, since ", *reason);
  if (!began.probe().processor().empty()) *job_.plan.mutable_probe() = began.probe();
}

absl::Status Run::OnHello(LinkId link, const proto::Hello& hello) {
  RETURN_IF_ERROR(CheckRun(hello));
  if (hello.has_shard()) return shards_.OnHello(link, hello);
  if (!hello.has_worker()) return Malformed("a Hello names no sender");
  RETURN_IF_ERROR(CheckProgram(hello.worker()));
  // An id from the process before this one may be another worker's by now.
  const bool is_known = hello.generation() - options_.entropy < generations_;
  workers_.OnHello(link, WorkerId(is_known ? hello.worker().id() : 0), hello.worker().name());
  return absl::OkStatus();
}

absl::Status Run::LostRun() const {
  return absl::DataLossError(absl::StrCat(
      "daemons at this address are part way through a run, but ", store_.folder().string(),
      " had no checkpoint of it; put that run's folder in its place, or, to train from the "
      "start, start all daemons again"));
}

absl::Status Run::CheckRun(const proto::Hello& hello) {
  if (hello.run() == 0 || hello.run() == id_) return absl::OkStatus();
  if (is_new_ && !training_.started()) Fail(LostRun());
  return absl::FailedPreconditionError(
      "this process belongs to another run than server 0 does; start it again to join that one");
}

absl::Status Run::CheckProgram(const proto::Hello::Worker& worker) {
  if (worker.has_plan() != job_.plan.has_program()) {
    return InputError(
        worker.has_plan()
            ? "this job is from a job file, and its workers take no program; remove '-- PROGRAM'"
            : "this job is an attached program's; add '-- PROGRAM', as the other workers have it");
  }
  if (!worker.has_plan()) return absl::OkStatus();
  auto other = FirstDifference(worker.plan(), job_.plan, job_.schedule.end());
  if (!other) other = ProbeDifference(worker.plan().probe(), job_.plan.probe());
  if (other) {
    return InputError("beside the job, this worker's program has ", Printable(*other),
                      "; run the same program on every host");
  }
  if (const auto schedule = MakeSchedule(worker.plan());
      !schedule.ok() || schedule->end() != job_.schedule.end()) {
    return InputError("this worker's program does not have the job's ",
                      Count(job_.schedule.end().value(), "step"),
                      "; run the same program on every host");
  }
  if (worker.plan().init_sha256() == job_.plan.init_sha256()) return absl::OkStatus();
  return training_.Warn(std::string(kOtherFirstWeights));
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
  return workers_.Has(link) ? FromWorker(link, header) : absl::OkStatus();
}

absl::Status Run::FromWorker(LinkId link, const proto::Header& header) {
  switch (header.kind_case()) {
    case proto::Header::kReady:
      RETURN_IF_ERROR(workers_.CheckReady(link, header.ready()));
      RETURN_IF_ERROR(training_.Vet(workers_.Title(link), header.ready()));
      workers_.OnReady(link, header.ready());
      return absl::OkStatus();
    case proto::Header::kPong:
      workers_.OnPong(link, header.pong());
      return absl::OkStatus();
    case proto::Header::kSliceEvaluated:
      return training_.OnSliceEvaluated(header.slice_evaluated());
    case proto::Header::kChunk:  // A repeat of its first weights.
      return job_.plan.has_program() ? absl::OkStatus() : Unexpected(header);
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
    case proto::Header::kLoaded:
      if (const absl::Status loaded = shards_.OnLoaded(shard, header.loaded()); !loaded.ok()) {
        OnUnloadable(loaded);
      }
      return absl::OkStatus();
    case proto::Header::kProgress:
      if (!is_current) return absl::OkStatus();
      RETURN_IF_ERROR(shards_.OnProgress(shard, Version(header.progress().version())));
      // Shard 0 has chunk 0, and a link that cannot break.
      return shard == 0 ? training_.OnProgress(header.progress()) : absl::OkStatus();
    case proto::Header::kMeasured:
      return is_current ? shards_.OnMeasured(shard, header.measured(), *clipper_)
                        : absl::OkStatus();
    case proto::Header::kHeld:
      shards_.OnHeld(shard, header.held());
      return absl::OkStatus();
    case proto::Header::kChunk:
      return is_current ? exports_.OnChunk(header.chunk(), message.data) : absl::OkStatus();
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
  const bool is_writing = checkpoints_.under_way() && shards_.serving() &&
                          shards_.version() >= checkpoints_.version() && !shards_.AnyoneSilent();
  if (halt_ && is_writing) halt_->since = out_.now();
  shards_.Heartbeat();
  workers_.Heartbeat();
}

void Run::Fail(const absl::Status& error) {
  if (!over()) outcome_ = error;
}

void Run::Advance() {
  if (over() || training_.TakeLull()) return;
  if (shards_.TakeDisruption()) {
    shards_.Release({});
    exports_.Abandon();
    checkpoints_.Abandon();
  }
  if (const std::optional<Checkpoints::Outcome> ended = checkpoints_.TakeOutcome()) {
    OnCheckpointEnded(*ended);
  }
  // What is being committed would be pruning what the shards are told to load.
  if (shards_.NeedsSetup() && !checkpoints_.committing() && !stopping_) SetUpShards();
  if (shards_.serving() && !training() && checkpoints_.newest() != nullptr && !stopping_) {
    BeginTraining();
  }
  if (training()) {
    workers_.Welcome(welcome_);
    training_.Advance();
  }
  AdvanceHalt();
  if (!over() && shards_.serving()) AdvanceSnapshots();
}

void Run::SetUpShards() {
  proto::Setup setup;
  setup.set_generation(options_.entropy + generations_++);
  *setup.mutable_layout() = job_.layout.proto();
  for (const proto::Job* job : JobsOf(job_.plan))
    *setup.add_optimizers() = PinnedOptimizer(*job, job_.schedule);
  *setup.mutable_param_groups() = job_.plan.program().groups();
  *setup.mutable_batch() = job_.plan.job().batch();
  setup.set_wire(job_.plan.job().wire());
  setup.set_staleness(job_.plan.job().staleness());
  setup.set_train_examples(job_.plan.train_examples());
  setup.set_steps(job_.schedule.end().value());
  setup.set_awaits_verdicts(clipper_.emplace(job_.plan, job_.layout).needed());
  shards_.SetUp(std::move(setup), checkpoints_.newest(), job_.first_weights);
  halt_.reset();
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
  job_.first_weights.clear();

  welcome_.set_generation(shards_.generation());
  welcome_.set_run(id_);
  *welcome_.mutable_plan() = job_.plan;
  welcome_.mutable_plan()->clear_probe();  // A server that starts again may have another worker's.
  welcome_.clear_servers();
  for (int i = 0; i < options_.servers; ++i) welcome_.add_servers(i == 0 ? "" : shards_.address(i));
}

void Run::OnCheckpointEnded(const Checkpoints::Outcome& outcome) {
  if (halt_ && halt_->version && outcome.at_rest) {
    halt_->settled = true;
    halt_->written = outcome.status;
  }
  if (outcome.status.ok()) return;
  if (checkpoints_.newest() == nullptr) {
    return Fail(absl::UnavailableError(absl::StrCat("cannot write the first checkpoint (",
                                                    outcome.status.message(),
                                                    "); make room, or choose another --out")));
  }
  events_.Note("warning: cannot write a checkpoint (", outcome.status.message(), "); that of step ",
               checkpoints_.newest()->id().version(), " still stands");
  // A disk may have room again later, but a folder that is deleted does not come back.
  out_.Start(
      {TaskKind::kDisk, "check folder"}, [&store = store_] { return store.CheckFolder(); },
      [this](const absl::Status& status) {
        if (absl::IsNotFound(status)) Fail(status);
      });
}

void Run::AdvanceHalt() {
  const bool is_urgent = stopping_ || shards_.anyone_leaving();
  if (!is_urgent && !(training() && training_.finished())) return halt_.reset();
  if (!halt_) halt_ = {out_.now()};
  const bool is_hopeless =
      !training() || shards_.LongestAbsence() || out_.now() > halt_->since + kHaltPatience;
  if (!is_urgent || checkpoints_.committing() || !(halt_->settled || is_hopeless)) return;

  if (!stopping_) return shards_.DismissLeavers();
  EndHalt();
}

void Run::EndHalt() {
  const proto::Manifest* newest = checkpoints_.newest();
  const Version kept(newest == nullptr ? 0 : newest->id().version());
  const int64_t lost = training_.version().value() - kept.value();
  const absl::Status written = halt_->written;
  if (lost > 0 && !written.ok() && !forced_) {
    refusal_ = absl::AbortedError(absl::StrCat(
        "the job trains on, since it cannot write a checkpoint (", written.message(),
        "); make room and stop it again, or add --force to lose all steps after step ", kept));
    stopping_ = false;
    return halt_.reset();
  }
  const std::string loss =
      lost <= 0 ? ""
                : absl::StrCat(" without a checkpoint (",
                               written.ok() ? "none could begin in time" : written.message(),
                               "), which loses ", Count(lost, "step"));
  Fail(absl::CancelledError(
      absl::StrCat("stopped", loss, "; run the same command to resume from step ", kept)));
}

void Run::AdvanceSnapshots() {
  // An attached program must be there to take its model.
  const bool needs_model = halt_ && halt_->settled && training_.finished() &&
                           (!job_.plan.has_program() || workers_.ready() > 0);
  const bool wants_weights = !exports_.gathering() && (needs_model || exports_.anyone_waiting());
  const bool wants_checkpoint =
      !checkpoints_.under_way() && (halt_ ? !halt_->settled : checkpoints_.due());

  proto::Release release;
  const std::optional<ShardSet::Held> held = shards_.held();
  if (held && wants_weights) Fetch(held->to_fetch, needs_model, release);
  if (held && wants_checkpoint) *release.mutable_save() = BeginCheckpoint(held->to_save);
  if (training()) {
    proto::Limit limit = training_.history().Limit();
    if (halt_ && halt_->version) limit.set_version(halt_->version->value());
    shards_.Limit(std::move(limit));
  }
  if (held) {
    shards_.Release(std::move(release));
  } else if ((wants_weights || wants_checkpoint) && !shards_.holding() &&
             !shards_.LongestAbsence()) {
    shards_.Hold();
  }

  if (proto::Manifest* blank = checkpoints_.TakeBlank(training_.version())) {
    training_.Complete(*blank);
  }
  if (std::optional<Exports::Model> model = exports_.TakeModel()) {
    exports_.Send(*model);
    if (needs_model && fetching_final_) return Conclude(*std::move(model));
    AdvanceSnapshots();
  }
}

void Run::Fetch(Version version, bool is_final, proto::Release& release) {
  const RunHistory& all = training_.history();
  fetching_final_ = is_final && version >= all.step();
  std::vector<Version> versions;
  for (int part = 0; part < all.size(); ++part) {
    const History& history = all[part];
    versions.push_back(history.finished() ? std::min(version, history.step()) : version);
    const std::optional<Version> best = history.best();
    if (fetching_final_ && best && *best < history.step()) {
      versions.back() = *best;
      release.add_from_best(part);
    }
  }
  exports_.Gather(version, std::move(versions));
  release.set_pin(version.value());
}

proto::CheckpointId Run::BeginCheckpoint(Version version) {
  if (halt_) halt_->version = version;
  proto::Manifest manifest;
  manifest.mutable_id()->set_run(id_);
  manifest.mutable_id()->set_generation(shards_.generation());
  manifest.mutable_id()->set_version(version.value());
  *manifest.mutable_plan() = job_.plan;
  manifest.set_at_rest(halt_ || !training());
  return checkpoints_.Begin(std::move(manifest));
}

void Run::Conclude(Exports::Model model) {
  final_model_ = std::move(model);
  if (job_.layout.num_parts() == 1) return SaveOutputs();
  out_.Start(
      {TaskKind::kDisk, "check weights"},
      [&layout = job_.layout, chunks = final_model_.chunks] {
        return NonfiniteParts(layout, chunks);
      },
      [this](const std::vector<int>& parts) {
        for (const int part : parts) {
          if (training_.history()[part].state() != proto::VariantStatus::DIVERGED)
            training_.Disqualify(part);
        }
        SaveOutputs();
      });
}

void Run::SaveOutputs() {
  Outputs outputs{job_, training_.history(), final_model_, {}, *checkpoints_.newest()};
  Describe(outputs.status);
  out_.Start(
      {TaskKind::kDisk, "save model"},
      [&store = store_, outputs = std::move(outputs)] { return outputs.Save(store); },
      [this](absl::StatusOr<std::vector<std::string>> digests) {
        if (!digests.ok()) {
          const absl::Status& error = digests.status();
          outcome_ = absl::IsNotFound(error)
                         ? error
                         : absl::UnavailableError(absl::StrCat(
                               error.message(), "; make room, and run the same command to resume"));
          return;
        }
        digests_ = *std::move(digests);
        outcome_ = std::ranges::all_of(digests_, &std::string::empty)
                       ? absl::AbortedError(
                             "every variant has diverged; lower 'optimizer.lr', or scale the data "
                             "with 'data.normalize'")
                       : absl::OkStatus();
      });
}

void Run::Deliver() {
  if (!job_.plan.has_program()) return;
  proto::JobStatus status;
  Describe(status);
  const std::string json = ResultAndHistory(status, training_.history()[0].Lines());
  const LoopState& state = training_.history()[0].loop_state();
  bool is_main = true;
  for (const LinkId link : workers_.ReadyLinks()) {
    for (const ChunkId id : job_.layout.AllChunks()) {
      Encode(final_model_.versions[0], id,
             *out_.Send(link, final_model_.chunks[id.value()]).mutable_chunk());
    }
    proto::Result& result = *out_.Send(link).mutable_result();
    result.set_main(std::exchange(is_main, false));
    result.set_json(json);
    result.mutable_state()->insert(state.begin(), state.end());
  }
}

absl::Time Run::lacks_a_server_since() const {
  const std::optional<ShardSet::Absence> absence = shards_.LongestAbsence();
  return absence ? absence->since : absl::InfiniteFuture();
}

std::string Run::WaitingFor() const {
  if (std::string server = shards_.WaitingFor(); !server.empty()) return server;
  if (!training()) return "the first checkpoint";
  if (std::string worker = training_.WaitingFor(); !worker.empty()) return worker;
  return halt_ && !halt_->settled ? "the last checkpoint" : "";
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
  status.set_rollbacks(checkpoints_.rollbacks());
  if (digests_.empty()) return;
  const std::vector<int> ranking = training_.history().Ranking();
  status.set_digest(digests_[ranking[0]]);
  for (int place = 0; place < status.variants_size(); ++place) {
    status.mutable_variants(place)->set_digest(digests_[ranking[place]]);
  }
}

}  // namespace tally
