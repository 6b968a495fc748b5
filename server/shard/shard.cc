#include "server/shard/shard.h"

#include <algorithm>
#include <functional>

#include "common/base/errors.h"
#include "common/protocol/wire.h"
#include "server/shard/shard_checkpoint.h"

namespace tally {
namespace {

// Beyond two step times, how long workers get to find the slice that is to blame for a failure.
constexpr absl::Duration kExamination = absl::Seconds(1);

absl::Status Interruption() {
  return absl::CancelledError("interrupted; the job waits for this server to come back");
}

}  // namespace

void Shard::OnStarted() {
  coordinator_ = std::make_unique<Uplink>(
      out(), "server 0", Peer{Peer::Role::kCoordinator, options_.coordinator}, options_.patience);
  pinned_.emplace(out(), *coordinator_, std::bind_front(&Shard::OnMemoryFailed, this));
}

void Shard::OnTick() { coordinator_->OnTick(); }

void Shard::OnInterrupted() {
  leaving_ = true;
  if (service_ && coordinator_->up()) {
    coordinator_->Send().mutable_leave();
  } else if (!outcome_) {
    outcome_ = Interruption();
  }
}

void Shard::OnLinkUp(LinkId link) {
  if (!coordinator_->Owns(link)) return;
  coordinator_->OnUp();
  proto::Hello& hello = *coordinator_->Send().mutable_hello();
  hello.set_protocol(kProtocol);
  hello.set_run(run_);
  hello.set_stage(stage_);
  hello.mutable_shard()->set_index(options_.index);
  hello.mutable_shard()->set_servers(options_.servers);
  hello.mutable_shard()->set_address(options_.address);
  hello.mutable_shard()->set_lease(options_.lease);
  if (!service_) return;
  hello.set_generation(generation_);
  ReportLoaded(absl::OkStatus());
  ReportProgress({});
  measures_sent_.reset();
}

void Shard::OnLinkDown(LinkId link, const std::string& reason) {
  if (service_) service_->Forget(link);
  if (!coordinator_->Owns(link)) return;
  coordinator_->OnDown(reason);
  pinned_->UnpinAll();
  held_.reset();
  if (leaving_ && !outcome_) outcome_ = Interruption();
}

absl::Status Shard::OnMessage(LinkId link, Message message) {
  if (coordinator_->Owns(link)) return FromCoordinator(std::move(message));
  if (service_ && service_->Has(link)) return service_->OnMessage(link, std::move(message));
  const proto::Header& header = message.header;
  return header.has_hello() ? OnHello(link, header.hello()) : Unexpected(header);
}

void Shard::OnBadMessage(LinkId link, const absl::Status& error) {
  if (coordinator_->Owns(link)) return out().Finish(Prefixed(coordinator_->description(), error));
  out().Log(absl::StrCat("refused a peer: ", error.message()));
  out().SendEnd(link, error);
  out().Close(link);
  if (service_) service_->Forget(link);
}

void Shard::Advance() {
  if (outcome_) {
    if (disk_tasks_ == 0) out().Finish(*outcome_);
    return;
  }
  if (next_ && disk_tasks_ == 0 && pinned_->idle() && (!state_ || state_->idle())) {
    const absl::Status begun = BeginGeneration(*std::exchange(next_, std::nullopt));
    if (!begun.ok()) return out().Finish(Prefixed(coordinator_->description(), begun));
  }
  if (!service_) return;

  // A piece waits for the one before, so that memory holds only one.
  if (to_save_ && Version(to_save_->save().version()) == state_->version() && !saving_) {
    Save(*std::exchange(to_save_, std::nullopt));
  }
  Version limit = std::min(limit_, pinned_->limit().value_or(limit_));
  if (held_) limit = std::min(limit, Version(held_->newest()));
  if (to_save_) limit = std::min(limit, Version(to_save_->save().version()));
  state_->Limit(limit);
  if (state_->updater().measured() && coordinator_->up() && measures_sent_ != state_->version()) {
    measures_sent_ = state_->version();
    *coordinator_->Send().mutable_measured() = state_->updater().Measures();
  }
  service_->Advance();
  if (busy_since_) busy_ += now() - *busy_since_;
  busy_since_ = state_->idle() ? std::nullopt : std::optional(now());
}

void Shard::OnChunkMade(Version version, ChunkId chunk, const Payload& data) {
  if (service_) service_->OnChunkMade(version, chunk, data);
}

void Shard::OnRowsMade(Version version) {
  if (service_) service_->OnRowsMade(version);
}

void Shard::OnVersionMade(absl::Span<const Totals> totals) {
  step_began_at_ = now();
  if (!service_) {
    service_ = std::make_unique<ShardService>(out(), *state_, options_.spare_bytes);
    return ReportLoaded(absl::OkStatus());
  }
  ++steps_;
  proto::Progress progress;
  if (options_.index == 0) {
    for (const Totals& each : totals) Encode(each, *progress.add_totals());
  }
  service_->OnVersionMade(progress);
  if (coordinator_->up()) ReportProgress(std::move(progress));
}

void Shard::ReportProgress(proto::Progress progress) {
  progress.set_version(state_->version().value());
  if (const ShardRows* rows = state_->rows())
    progress.mutable_embeddings()->Add(rows->figures().begin(), rows->figures().end());
  *coordinator_->Send().mutable_progress() = std::move(progress);
  ReportIfFull();
}

void Shard::ReportIfFull() {
  if (state_->rows() == nullptr) return;
  int64_t bytes = 0;
  for (const proto::EmbeddingStatus& table : state_->rows()->figures()) bytes += table.bytes();
  if (bytes > options_.embedding_bytes)
    coordinator_->Send().mutable_full()->set_cap(options_.embedding_bytes);
}

void Shard::OnDiverged(const absl::Status& error) {
  if (!failure_.ok()) return;
  failure_ = Diverged(state_->version(), error.message());
  report_failure_at_ = now() + 2 * (now() - step_began_at_) + kExamination;
  service_->OrderExamination();
}

void Shard::OnRefused(const absl::Status& error) {
  if (!failure_.ok()) return;
  failure_ = error;
  report_failure_at_ = now();
  if (coordinator_->up()) coordinator_->SendEnd(failure_);
}

void Shard::OnMemoryFailed(const absl::Status& error) { out().Finish(error); }

absl::Status Shard::OnHello(LinkId link, const proto::Hello& hello) {
  RETURN_IF_ERROR(CheckProtocol(hello));
  if (!hello.has_worker() || hello.generation() == 0) {
    return Malformed("only a worker that server 0 has welcomed may greet a shard");
  }
  if (service_ && hello.generation() == generation_) {
    service_->Add(link, WorkerId(hello.worker().id()));
  } else {
    out().Close(link);  // It has yet to hear of a rollback.
  }
  return absl::OkStatus();
}

absl::Status Shard::FromCoordinator(Message message) {
  const proto::Header& header = message.header;
  coordinator_->OnHeard();
  switch (header.kind_case()) {
    case proto::Header::kEnd:
      if (!outcome_) outcome_ = Decode(header.end());
      break;
    case proto::Header::kPing:
      OnPing(header.ping());
      break;
    case proto::Header::kSetup:
      OnSetup(header.setup());
      break;
    case proto::Header::kChunk:
      return OnFirstWeights(std::move(message));
    case proto::Header::kLimit:
      limit_ = Version(header.limit().version());
      return service_ ? state_->Direct(header.limit().parts()) : absl::OkStatus();
    case proto::Header::kVerdict:
      if (service_) state_->OnVerdict(header.verdict());
      break;
    case proto::Header::kHold:
      if (!service_) return Unexpected(header);
      OnHold(header.hold());
      break;
    case proto::Header::kRelease:
      return OnRelease(header.release());
    case proto::Header::kFetch:
      return pinned_->OnFetch(header.fetch());
    case proto::Header::kUnpin:
      pinned_->Unpin(header.unpin().snapshot());
      break;
    case proto::Header::kPrune:
      OnPrune(header.prune());
      break;
    default:
      return Unexpected(header);
  }
  return absl::OkStatus();
}

void Shard::OnSetup(const proto::Setup& setup) {
  if (std::exchange(generation_, setup.generation()) == setup.generation()) return;
  if (service_) std::exchange(service_, nullptr)->CloseAll();
  if (state_) state_->Retire();
  failure_ = absl::OkStatus();
  limit_ = Version(0);
  held_.reset();
  pinned_->UnpinAll();
  to_save_.reset();
  measures_sent_.reset();
  busy_since_.reset();
  next_ = {setup};
  if (std::exchange(stage_, setup.stage()) != setup.stage()) run_ = 0;
  if (setup.has_checkpoint()) run_ = setup.checkpoint().run();
}

absl::Status Shard::OnFirstWeights(Message message) {
  if (next_) {
    next_->first_weights.push_back(std::move(message));
    return absl::OkStatus();
  }
  if (!state_) return Unexpected(message.header);
  return state_->Initialize({ChunkId(message.header.chunk().chunk()), message.data});
}

void Shard::OnPing(const proto::Ping& ping) {
  if (!failure_.ok() && now() >= report_failure_at_) coordinator_->SendEnd(failure_);
  proto::Pong& pong = *coordinator_->Send().mutable_pong();
  pong.set_number(ping.number());
  pong.mutable_shard()->set_memory(options_.peak_memory());
  if (!service_) return;
  pong.mutable_shard()->set_apply_seconds(
      absl::ToDoubleSeconds(busy_ / std::max<int64_t>(steps_, 1)));
  pong.mutable_shard()->set_step(state_->version().value());
  pong.mutable_shard()->set_first_missing(state_->FirstMissing());
}

void Shard::OnHold(const proto::Hold& hold) {
  held_.emplace();
  held_->set_snapshot(hold.snapshot());
  held_->set_newest(state_->versions().begun().value());
  *coordinator_->Send().mutable_held() = *held_;
}

absl::Status Shard::OnRelease(const proto::Release& release) {
  if (!held_ || held_->snapshot() != release.snapshot()) return absl::OkStatus();
  if (release.has_save()) {
    if (release.save().version() < held_->newest()) return Malformed("that version has passed");
    if (release.has_rows_since() && !Fits(release.rows(), state_->plan().layout))
      return Malformed("the rows are not of the job's embedding tables");
    to_save_ = release;
  }
  held_.reset();
  return release.has_pin() ? pinned_->Pin(release, *state_) : absl::OkStatus();
}

void Shard::OnPrune(const proto::Prune& prune) {
  if (!prune.keep().empty()) run_ = prune.keep(0).run();
  ++disk_tasks_;
  out().Start(
      {TaskKind::kDisk, "prune"},
      [&files = files_, prune] {
        files.Prune(prune);
        return true;
      },
      [this](bool /*done*/) { --disk_tasks_; });
}

absl::Status Shard::BeginGeneration(NextGeneration next) {
  const bool is_first = state_ == nullptr;
  state_.reset();
  files_ = first_stage_.ForStage(next.setup.stage());
  ASSIGN_OR_RETURN(ShardPlan plan,
                   ShardPlan::Resolve(next.setup, options_.index, options_.servers));
  ASSIGN_OR_RETURN(state_, ShardState::Create(std::move(plan), options_.make_memory, out(), *this));
  if (is_first && options_.index > 0) {
    out().Log(absl::StrCat("joined ", coordinator_->description(), ", and holds ",
                           Bytes(state_->plan().bytes), " of the model, with checkpoints in ",
                           files_.folder().string()));
  }
  next.setup.has_checkpoint() ? Load(next.setup) : state_->InitializeRows(/*are_loaded=*/false);
  for (Message& message : next.first_weights) RETURN_IF_ERROR(OnFirstWeights(std::move(message)));
  return absl::OkStatus();
}

void Shard::Load(const proto::Setup& setup) {
  ++disk_tasks_;
  out().Start(
      {TaskKind::kDisk, "load checkpoint"},
      [this, setup,
       stores = state_->rows() ? state_->rows()->stores() : absl::Span<EmbeddingStore>()] {
        return LoadShard(files_, setup, options_.index, stores, options_.embedding_bytes);
      },
      [this](absl::StatusOr<std::vector<ChunkState>> chunks) {
        --disk_tasks_;
        if (next_) return;
        // An older checkpoint might fit, but training would only fill the tables again.
        if (absl::IsResourceExhausted(chunks.status())) {
          if (coordinator_->up()) coordinator_->SendEnd(chunks.status());
          return;
        }
        const absl::Status status = chunks.ok() ? Adopt(*std::move(chunks)) : chunks.status();
        if (!status.ok()) ReportLoaded(status);
      });
}

absl::Status Shard::Adopt(std::vector<ChunkState> chunks) {
  for (ChunkState& chunk : chunks) {
    RETURN_IF_ERROR(state_->Initialize(std::move(chunk)));
  }
  state_->InitializeRows(/*are_loaded=*/true);
  return state_->initialized() ? absl::OkStatus() : Malformed("a Setup leaves chunks out");
}

void Shard::ReportLoaded(const absl::Status& status) {
  if (!coordinator_->up()) return;
  proto::Loaded& loaded = *coordinator_->Send().mutable_loaded();
  loaded.set_generation(generation_);
  loaded.set_error(Printable(status.message()));
  if (const ShardRows* rows = state_->rows())
    loaded.mutable_embeddings()->Add(rows->figures().begin(), rows->figures().end());
}

void Shard::Save(proto::Release release) {
  ++disk_tasks_;
  saving_ = true;
  // Rows are written from where they lie, so the next step waits for this task.
  ShardRows* const rows = state_->rows();
  if (rows != nullptr) rows->BeginReading();
  out().Start(
      {TaskKind::kDisk, "save checkpoint"},
      [&files = files_, release = std::move(release), &state = *state_,
       chunks = state_->Snapshot()]() mutable {
        return SaveShard(files, release, state, std::move(chunks));
      },
      [this, rows, updates = rows != nullptr ? rows->updates() : std::vector<int64_t>(),
       start = now()](proto::Saved saved) {
        --disk_tasks_;
        saving_ = false;
        if (!service_) return;
        if (rows != nullptr) {
          rows->EndReading();
          saved.mutable_rows()->mutable_updates()->Assign(updates.begin(), updates.end());
        }
        saved.set_seconds(absl::ToDoubleSeconds(now() - start));
        if (coordinator_->up()) *coordinator_->Send().mutable_saved() = std::move(saved);
      });
}

}  // namespace tally
