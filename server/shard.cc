#include "server/shard.h"

#include <algorithm>
#include <utility>

#include "common/errors.h"
#include "common/wire.h"

namespace tally {
namespace {

void Label(proto::Header& header, Version version, ChunkId chunk) {
  header.mutable_chunk()->set_version(version.value());
  header.mutable_chunk()->set_chunk(chunk.value());
}

}  // namespace

void Shard::OnStarted() {
  coordinator_ = std::make_unique<Uplink>(
      out(), "server 0", Peer{Peer::Role::kCoordinator, options_.coordinator}, options_.patience);
}

void Shard::OnTick() { coordinator_->OnTick(); }

void Shard::OnLinkUp(LinkId link) {
  if (!coordinator_->Owns(link)) return;
  coordinator_->OnUp();
  proto::Hello& hello = *coordinator_->Send().mutable_hello();
  hello.set_protocol(kProtocol);
  hello.set_generation(serving() ? generation_ : 0);
  hello.mutable_shard()->set_index(options_.index);
  hello.mutable_shard()->set_servers(options_.servers);
  hello.mutable_shard()->set_address(options_.address);
  if (serving()) ReportState();
}

void Shard::OnLinkDown(LinkId link, const std::string& reason) {
  if (coordinator_->Owns(link)) coordinator_->OnDown(reason);
  Forget(link);
}

absl::Status Shard::OnMessage(LinkId link, Message message) {
  return coordinator_->Owns(link) ? FromCoordinator(message) : FromWorker(link, std::move(message));
}

void Shard::OnBadMessage(LinkId link, const absl::Status& error) {
  if (coordinator_->Owns(link)) return out().Finish(Prefixed(coordinator_->description(), error));
  out().Log(absl::StrCat("refused a peer: ", error.message()));
  out().SendEnd(link, error);
  out().Close(link);
  Forget(link);
}

void Shard::Advance() {
  if (!admission_.anyone_waiting()) return;
  for (const auto& [node, link] : admission_.Grant(state_->FirstMissing())) {
    proto::Admit& admit = *out().Send(link).mutable_admit();
    admit.set_step(state_->version().value());
    Encode(node, *admit.mutable_node());
  }
}

void Shard::OnChunkMade(Version version, ChunkId chunk, const Payload& data) {
  for (const LinkId link : awaiting_next_) Label(out().Send(link, data), version, chunk);
}

void Shard::OnVersionMade(const Totals& totals) {
  if (coordinator_->up()) {
    proto::Progress& progress = *coordinator_->Send().mutable_progress();
    progress.set_version(state_->version().value());
    Encode(totals, *progress.mutable_totals());
    for (const auto& [worker, slices] : contributions_) {
      proto::Progress::Contribution& contribution = *progress.add_contributions();
      contribution.set_worker(worker.value());
      contribution.set_slices(slices);
    }
  }
  awaiting_next_.clear();
  contributions_.clear();
  admission_ = Admission(SpareNodes());
}

void Shard::OnDiverged(const absl::Status& error) {
  if (!failure_.ok()) return;
  failure_ = Diverged(state_->version(), error.message());
  if (coordinator_->up()) coordinator_->SendEnd(failure_);
}

absl::Status Shard::FromCoordinator(const Message& message) {
  const proto::Header& header = message.header;
  coordinator_->OnHeard();
  if (header.has_end()) {
    out().Finish(Decode(header.end()));
    return absl::OkStatus();
  }
  if (!serving()) {
    if (header.has_setup()) return OnSetup(header.setup());
    if (!header.has_chunk() || state_ == nullptr) return Unexpected(header);
    return state_->Initialize(ChunkId(header.chunk().chunk()), message.data);
  }
  switch (header.kind_case()) {
    case proto::Header::kPin: {
      std::set<Version> versions;
      for (const int64_t version : header.pin().versions()) versions.emplace(version);
      state_->Pin(std::move(versions), Version(header.pin().limit()));
      return absl::OkStatus();
    }
    case proto::Header::kHold: {
      if (state_->bytes() == 0) return Unexpected(header);
      state_->Hold(true);
      proto::Held& held = *coordinator_->Send().mutable_held();
      held.set_snapshot(header.hold().snapshot());
      held.set_oldest(std::max(state_->newest() - 1, Version(0)).value());
      return absl::OkStatus();
    }
    case proto::Header::kFetch:
      return OnFetch(Version(header.fetch().version()));
    default:
      return Unexpected(header);
  }
}

absl::Status Shard::OnSetup(const proto::Setup& setup) {
  ASSIGN_OR_RETURN(state_,
                   ShardState::Create(setup, options_.index, options_.servers, out(), *this));
  generation_ = setup.generation();
  if (options_.index > 0) {
    out().Log(absl::StrCat("joined ", coordinator_->description(), ", and holds ",
                           Bytes(state_->bytes()), " of the model"));
  }
  if (serving()) ReportState();  // It has no chunks to wait for.
  return absl::OkStatus();
}

absl::Status Shard::OnFetch(Version version) {
  const auto send = [&](ChunkId chunk, const Payload& data) {
    Label(coordinator_->Send(data), version, chunk);
  };
  if (version > state_->version() || !state_->Visit(version, send)) {
    return Malformed(absl::StrCat("version ", version, " is not here to fetch"));
  }
  state_->Hold(false);
  return absl::OkStatus();
}

void Shard::ReportState() {
  coordinator_->Send().mutable_progress()->set_version(
      std::max(state_->version(), Version(0)).value());
  if (!failure_.ok()) coordinator_->SendEnd(failure_);
}

absl::Status Shard::FromWorker(LinkId link, Message message) {
  const proto::Header& header = message.header;
  const auto worker = workers_.find(link);
  if (worker == workers_.end()) {
    return header.has_hello() ? OnHello(link, header.hello()) : Unexpected(header);
  }
  switch (header.kind_case()) {
    case proto::Header::kPull:
      return OnPull(link, Version(header.pull().version()));
    case proto::Header::kOffer: {
      const Node node = Decode(header.offer().node());
      ASSIGN_OR_RETURN(const bool is_current, IsCurrent(Step(header.offer().step()), node));
      if (is_current) admission_.Offer({node, link});
      return absl::OkStatus();
    }
    case proto::Header::kPush:
      return OnPush(worker->second, header.push(), std::move(message.data));
    default:
      return Unexpected(header);
  }
}

absl::Status Shard::OnHello(LinkId link, const proto::Hello& hello) {
  RETURN_IF_ERROR(CheckHello(hello, generation_));
  if (!hello.has_worker() || hello.generation() == 0 || !serving() || state_->bytes() == 0) {
    return Malformed("only a worker that server 0 has welcomed may greet a shard");
  }
  workers_[link] = WorkerId(hello.worker().id());
  out().Send(link).mutable_admit()->set_always(AdmitsAll());
  return absl::OkStatus();
}

absl::Status Shard::OnPull(LinkId link, Version version) {
  if (version < Version(0) || version > state_->version() + 1) {
    return Malformed(
        absl::StrCat("version ", version, " is pulled during step ", state_->version()));
  }
  if (version > state_->version()) awaiting_next_.insert(link);
  const auto send = [&](ChunkId chunk, const Payload& data) {
    Label(out().Send(link, data), version, chunk);
  };
  if (!state_->Visit(version, send)) {
    proto::Gone& gone = *out().Send(link).mutable_gone();
    gone.set_version(version.value());
    gone.set_newest(state_->newest().value());
  }
  return absl::OkStatus();
}

absl::Status Shard::OnPush(WorkerId worker, const proto::Push& push, Payload data) {
  const Step step(push.step());
  const Node node = Decode(push.node());
  ASSIGN_OR_RETURN(const bool is_current, IsCurrent(step, node));
  if (!is_current) return absl::OkStatus();
  if (!AdmitsAll() && !admission_.Admitted(node)) {
    return Malformed("a node is pushed without room for it");
  }

  ASSIGN_OR_RETURN(Totals totals, Decode(push.totals()));
  const Slicing slices = state_->schedule().SlicesOf(step);
  if (totals.examples != slices.Slice(node.hi - 1).hi - slices.Slice(node.lo).lo) {
    return Malformed(
        absl::StrCat("node ", node, " does not have ", Count(totals.examples, "example")));
  }
  const ChunkId chunk(push.chunk());
  ASSIGN_OR_RETURN(const int64_t fresh,
                   state_->Push(chunk, node, {std::move(data), std::move(totals)}));
  if (chunk == ChunkId(0) && fresh > 0) contributions_[worker] += fresh;
  return absl::OkStatus();
}

absl::StatusOr<bool> Shard::IsCurrent(Step step, Node node) const {
  const Schedule& schedule = state_->schedule();
  if (step < Step(0) || step > state_->version() || step >= schedule.end() ||
      !SumTree(schedule.SlicesOf(step).count()).IsNode(node)) {
    return Malformed(absl::StrCat("there is no node ", node, " of step ", step, " to take"));
  }
  return step == state_->version();
}

void Shard::Forget(LinkId link) {
  workers_.erase(link);
  awaiting_next_.erase(link);
  admission_.Forget(link);
}

int64_t Shard::SpareNodes() const { return options_.spare_bytes / state_->bytes(); }

}  // namespace tally
