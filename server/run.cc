#include "server/run.h"

#include <algorithm>
#include <utility>

#include "common/errors.h"
#include "common/sha256.h"
#include "common/wire.h"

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
      journal_(out),
      shards_(out, journal_, job_.layout, options.servers),
      roster_(out, journal_, job_.schedule),
      checkpoints_(out, journal_, shards_, job_.layout, store.checkpoints(), options.checkpoints,
                   std::move(found)),
      training_({out, journal_, job_, shards_, roster_, store}, options.min_workers,
                checkpoints_.newest()),
      exports_(out, job_.layout),
      is_new_(checkpoints_.newest() == nullptr),
      id_(is_new_ ? options.entropy : checkpoints_.newest()->id().run()) {
  if (!is_new_) job_.first_weights.clear();
}

absl::Status Run::OnHello(LinkId link, const proto::Hello& hello) {
  RETURN_IF_ERROR(CheckRun(hello));
  if (hello.has_shard()) return shards_.OnHello(link, hello);
  if (!hello.has_worker()) return Malformed("a Hello names no sender");
  // An id from the process before this one may be another worker's by now.
  const bool is_known = hello.generation() - options_.entropy < generations_;
  roster_.OnHello(link, WorkerId(is_known ? hello.worker().id() : 0), hello.worker().name());
  return absl::OkStatus();
}

absl::Status Run::CheckRun(const proto::Hello& hello) {
  if (hello.run() == 0 || hello.run() == id_) return absl::OkStatus();
  if (is_new_ && !training_.started()) {
    Fail(absl::DataLossError(absl::StrCat(
        "daemons at this address are part way through a run, but ", store_.folder().string(),
        " had no checkpoint of it; put that run's folder in its place, or, to train from the "
        "start, start all daemons again")));
  }
  return absl::FailedPreconditionError(
      "this process belongs to another run than server 0 does; start it again to join that one");
}

absl::Status Run::OnMessage(LinkId link, const Message& message) {
  const proto::Header& header = message.header;
  if (header.has_end()) {
    const absl::Status error = Decode(header.end());
    if (error.ok() || absl::IsCancelled(error)) return Unexpected(header);
    Fail(error);
    return absl::OkStatus();
  }
  if (const std::optional<int> shard = shards_.IndexOf(link)) return FromShard(*shard, message);
  // A claimant of a shard is not listened to before it has its place.
  return roster_.Has(link) ? FromWorker(link, header) : absl::OkStatus();
}

absl::Status Run::FromWorker(LinkId link, const proto::Header& header) {
  switch (header.kind_case()) {
    case proto::Header::kReady:
      RETURN_IF_ERROR(roster_.CheckReady(link, header.ready()));
      RETURN_IF_ERROR(training_.Vet(roster_.Title(link), header.ready().arithmetic()));
      roster_.OnReady(link, header.ready());
      return absl::OkStatus();
    case proto::Header::kPong:
      roster_.OnPong(link, header.pong());
      return absl::OkStatus();
    case proto::Header::kSliceEvaluated:
      return training_.OnSliceEvaluated(header.slice_evaluated());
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
      return is_current ? shards_.OnMeasured(shard, header.measured(), *referee_)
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
  if (checkpoints_.FallBack()) return journal_.Note("warning: ", trouble, "; trying an older one");
  Fail(absl::DataLossError(absl::StrCat(
      trouble,
      ", and there is no older one; give each server the --out that it had, or gather all "
      "servers' checkpoints in each; to train from the start, delete ",
      store_.folder().string())));
}

void Run::OnLinkDown(LinkId link, const std::string& reason) {
  if (const std::optional<int> shard = shards_.IndexOf(link)) {
    journal_.Note("lost the link to server ", *shard, " (", reason, ")");
  }
  shards_.Remove(link);
  roster_.Remove(link);
}

void Run::Heartbeat() {
  if (!over() && training()) training_.Heartbeat();
  const bool is_writing = checkpoints_.under_way() && shards_.serving() &&
                          shards_.version() >= checkpoints_.version() && !shards_.AnyoneSilent();
  if (halt_ && is_writing) halt_->since = out_.now();
  shards_.Heartbeat();
  roster_.Heartbeat();
}

void Run::Fail(const absl::Status& error) {
  if (!over()) outcome_ = error;
}

void Run::Advance() {
  if (over()) return;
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
    roster_.Welcome(welcome_);
    training_.Advance();
  }
  AdvanceHalt();
  if (!over() && shards_.serving()) AdvanceSnapshots();
}

void Run::SetUpShards() {
  proto::Setup setup;
  setup.set_generation(options_.entropy + generations_++);
  *setup.mutable_layout() = job_.layout.proto();
  *setup.add_optimizers() = job_.plan.job().optimizer();
  *setup.mutable_batch() = job_.plan.job().batch();
  setup.set_train_examples(job_.plan.train_examples());
  setup.set_steps(job_.schedule.end().value());
  setup.set_awaits_verdicts(Referee::IsNeededFor(job_.plan.job()));
  referee_.emplace(job_.plan.job(), job_.layout.num_chunks());
  shards_.SetUp(std::move(setup), checkpoints_.newest(), job_.first_weights);
  halt_.reset();
}

void Run::BeginTraining() {
  const bool is_first = welcome_.generation() == 0;
  const bool is_rollback = checkpoints_.Resume();
  const proto::Manifest& checkpoint = *checkpoints_.newest();
  if (!is_first || !is_new_) {
    journal_.Note(is_rollback ? "rolled back to" : "resuming from", " the checkpoint of step ",
                  checkpoint.id().version());
  }
  training_.ReturnTo(checkpoint);
  job_.first_weights.clear();

  welcome_.set_generation(shards_.generation());
  welcome_.set_run(id_);
  *welcome_.mutable_plan() = job_.plan;
  welcome_.clear_servers();
  for (int i = 0; i < options_.servers; ++i) welcome_.add_servers(i == 0 ? "" : shards_.address(i));
}

void Run::OnCheckpointEnded(const Checkpoints::Outcome& outcome) {
  if (halt_ && halt_->version && outcome.at_rest) halt_->settled = true;
  if (outcome.status.ok()) return;
  if (checkpoints_.newest() == nullptr) {
    return Fail(absl::UnavailableError(absl::StrCat("cannot write the first checkpoint (",
                                                    outcome.status.message(),
                                                    "); make room, or choose another --out")));
  }
  journal_.Note("warning: cannot write a checkpoint (", outcome.status.message(),
                "); that of step ", checkpoints_.newest()->id().version(), " still stands");
}

void Run::AdvanceHalt() {
  const bool is_urgent = stopping_ || shards_.anyone_leaving();
  if (!is_urgent && !(training() && training_.finished())) return halt_.reset();
  if (!halt_) halt_ = {out_.now()};
  const bool is_hopeless =
      !training() || shards_.LongestAbsence() || out_.now() > halt_->since + kHaltPatience;
  if (!is_urgent || checkpoints_.committing() || !(halt_->settled || is_hopeless)) return;

  if (!stopping_) return shards_.DismissLeavers();
  const proto::Manifest* newest = checkpoints_.newest();
  Fail(absl::CancelledError(absl::StrCat("stopped; run the same command to resume from step ",
                                         newest == nullptr ? 0 : newest->id().version())));
}

void Run::AdvanceSnapshots() {
  const bool needs_model = halt_ && halt_->settled && training_.finished();
  const Version final_version = training_.best().value_or(training_.version());
  const bool wants_weights = !exports_.gathering() && (needs_model || exports_.anyone_waiting());
  const bool wants_checkpoint =
      !checkpoints_.under_way() && (halt_ ? !halt_->settled : checkpoints_.due());

  proto::Release release;
  const std::optional<ShardSet::Held> held = shards_.held();
  if (held && wants_weights) {
    release.set_from_best(needs_model && final_version < training_.version());
    const Version version = release.from_best() ? final_version : held->to_fetch;
    exports_.Gather(version);
    release.set_fetch(version.value());
  }
  if (held && wants_checkpoint) *release.mutable_save() = BeginCheckpoint(held->to_save);
  if (training()) {
    shards_.Limit(halt_ && halt_->version ? *halt_->version : training_.limit(), training_.best());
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
    if (needs_model && model->version == final_version) return SaveModel(*std::move(model));
    AdvanceSnapshots();
  }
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

void Run::SaveModel(Exports::Model model) {
  final_model_ = std::move(model);
  out_.Start(
      TaskKind::kDisk,
      [&store = store_, file = final_model_.file] {
        return std::pair(store.SaveModel(file), Sha256(file));
      },
      [this](const std::pair<absl::Status, std::string>& saved) {
        if (saved.first.ok()) {
          digest_ = saved.second;
          outcome_ = absl::OkStatus();
        } else {
          outcome_ = absl::UnavailableError(absl::StrCat(
              saved.first.message(), "; make room, and run the same command to resume"));
        }
      });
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
  roster_.Describe(status);
  shards_.Describe(status);
  journal_.Describe(status);
  if (const proto::Manifest* newest = checkpoints_.newest()) {
    status.set_checkpoint(newest->id().version());
  }
  status.set_rollbacks(checkpoints_.rollbacks());
  status.set_digest(digest_);
}

}  // namespace tally
