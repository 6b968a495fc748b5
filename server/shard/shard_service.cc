#include "server/shard/shard_service.h"

#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"

namespace tally {

ShardService::ShardService(Outbox& out, ShardState& state, int64_t spare_bytes)
    : out_(out),
      state_(state),
      spare_nodes_(state.plan().chunks.empty() ? Schedule::kMaxSlicesPerStep
                                               : spare_bytes / state.plan().bytes),
      admission_(spare_nodes_) {
  if (state.rows() != nullptr) rows_.emplace(out, state.plan(), *state.rows());
}

void ShardService::Add(LinkId link, WorkerId worker) {
  workers_[link] = {worker};
  out_.Send(link).mutable_admit()->set_always(AdmitsAll());
}

void ShardService::Forget(LinkId link) {
  workers_.erase(link);
  awaiting_next_.erase(link);
  admission_.Forget(link);
  if (rows_) rows_->Forget(link);
}

void ShardService::CloseAll() {
  for (const auto& [link, unused] : workers_) out_.Close(link);
}

void ShardService::OrderExamination() {
  for (const auto& [link, unused] : workers_) {
    out_.Send(link).mutable_examine()->set_step(state_.version().value());
  }
}

absl::Status ShardService::OnMessage(LinkId link, Message message) {
  const proto::Header& header = message.header;
  switch (header.kind_case()) {
    case proto::Header::kPull:
      workers_.at(link).has_frozen = header.pull().has_frozen();
      return OnPull(link, {Version(header.pull().version()), header.pull().ema()});
    case proto::Header::kOffer: {
      const Node node = Decode(header.offer().node());
      ASSIGN_OR_RETURN(const bool is_current, IsCurrent(Step(header.offer().step()), node));
      if (!Range{0, state_.plan().layout.num_parts()}.Contains(header.offer().part()))
        return Malformed("there is no such part");
      if (is_current) admission_.Offer({node, link, header.offer().part()});
      return absl::OkStatus();
    }
    case proto::Header::kPush:
      return OnPush(workers_.at(link).id, header.push(), std::move(message.data));
    case proto::Header::kPullRows:
      return rows_ ? rows_->OnPull(link, header.pull_rows(), message.data) : Unexpected(header);
    case proto::Header::kPushRows:
      return rows_ ? OnPushRows(link, header.push_rows(), message.data) : Unexpected(header);
    default:
      return Unexpected(header);
  }
}

void ShardService::Advance() {
  if (!admission_.anyone_waiting()) return;
  // Nodes that come faster than they are added up would pile up, too.
  for (const auto& [node, link, part] : admission_.Grant(state_.aggregator().FirstUnsettled())) {
    proto::Admit& admit = *out_.Send(link).mutable_admit();
    admit.set_step(state_.version().value());
    admit.set_part(part);
    Encode(node, *admit.mutable_node());
  }
}

void ShardService::OnChunkMade(Version version, ChunkId chunk, const Payload& data) {
  for (const LinkId link : awaiting_next_) Serve(link, version, chunk, data);
}

void ShardService::OnRowsMade(Version version) {
  for (const LinkId link : awaiting_next_) SayRowsReached(link, version);
}

void ShardService::SayRowsReached(LinkId link, Version version) {
  proto::Chunk& label = *out_.Send(link).mutable_chunk();
  label.set_version(version.value());
  label.set_rows(true);
}

void ShardService::Serve(LinkId link, WeightsId weights, ChunkId chunk, const Payload& data) {
  const Version version = weights.version;
  const bool is_stopped = state_.retained().IsStopped(chunk, version);
  const bool is_known = workers_.at(link).has_frozen && state_.plan().layout.chunk(chunk).frozen;
  proto::Chunk& label = *out_.Send(link, is_stopped || is_known ? Payload() : data).mutable_chunk();
  Encode(version, chunk, label);
  label.set_stopped(is_stopped);
  label.set_ema(weights.ema);
  if (chunk != ChunkId(0) || weights.ema) return;
  const LoopState& state = state_.versions().StateOf(version);
  label.mutable_state()->insert(state.begin(), state.end());
}

void ShardService::OnVersionMade(proto::Progress& progress) {
  for (const auto& [worker, slices] : std::exchange(contributions_, {})) {
    proto::Progress::Contribution& contribution = *progress.add_contributions();
    contribution.set_worker(worker.value());
    contribution.set_slices(slices);
  }
  awaiting_next_.clear();
  admission_ = Admission(spare_nodes_);
}

absl::Status ShardService::OnPull(LinkId link, WeightsId weights) {
  const Version version = weights.version;
  if (version < Version(0) || version > state_.version() + (weights.ema ? 0 : 1)) {
    return Malformed(
        absl::StrCat("version ", version, " is pulled during step ", state_.version()));
  }
  if (version > state_.version()) awaiting_next_.insert(link);
  const auto send = [&](ChunkId chunk, const Payload& data) { Serve(link, weights, chunk, data); };
  if (!(weights.ema ? state_.VisitAverage(version, /*as_served=*/true, send)
                    : state_.versions().VisitServed(version, send))) {
    proto::Gone& gone = *out_.Send(link).mutable_gone();
    gone.set_version(version.value());
    gone.set_newest(state_.versions().newest().value());
  } else if (rows_ && version <= state_.rows()->version()) {
    SayRowsReached(link, version);
  }
  return absl::OkStatus();
}

absl::Status ShardService::OnPush(WorkerId worker, const proto::Push& push, Payload data) {
  const Step step(push.step());
  const Node node = Decode(push.node());
  ASSIGN_OR_RETURN(const bool is_current, IsCurrent(step, node));
  if (!is_current) return absl::OkStatus();
  if (!AdmitsAll() && !admission_.Admitted(node)) {
    return Malformed("a node is pushed without room for it");
  }

  ASSIGN_OR_RETURN(Totals totals, TotalsOf(node, push.totals()));
  const ChunkId chunk(push.chunk());
  ASSIGN_OR_RETURN(const int64_t fresh,
                   state_.aggregator().Push(chunk, node, {std::move(data), std::move(totals)}));
  if (chunk == state_.FirstLiveChunk() && fresh > 0) contributions_[worker] += fresh;
  return absl::OkStatus();
}

absl::Status ShardService::OnPushRows(LinkId link, const proto::PushRows& push,
                                      const Payload& data) {
  const Node leaf = SumTree::Leaf(std::min(push.slice(), Schedule::kMaxSlicesPerStep));
  ASSIGN_OR_RETURN(const bool is_current, IsCurrent(Step(push.step()), leaf));
  if (!is_current) return absl::OkStatus();
  ASSIGN_OR_RETURN(Totals totals, TotalsOf(leaf, push.totals()));
  return rows_->OnPush(link, push, std::move(totals), data);
}

absl::StatusOr<Totals> ShardService::TotalsOf(Node node, const proto::Totals& message) const {
  ASSIGN_OR_RETURN(Totals totals, Decode(message));
  const Slicing slices = state_.plan().schedule.SlicesOf(state_.version());
  if (totals.examples == slices.Slice(node.hi - 1).hi - slices.Slice(node.lo).lo) return totals;
  return Malformed(
      absl::StrCat("node ", node, " does not have ", Count(totals.examples, "example")));
}

absl::StatusOr<bool> ShardService::IsCurrent(Step step, Node node) const {
  const Schedule& schedule = state_.plan().schedule;
  if (step < Step(0) || step > state_.version() || step >= schedule.end() ||
      !SumTree(schedule.SlicesOf(step).count()).IsNode(node)) {
    return Malformed(absl::StrCat("there is no node ", node, " of step ", step, " to take"));
  }
  return step == state_.version();
}

}  // namespace tally
