#include "server/shard/shard_state.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"
#include "server/optimizer/loop_changes.h"

namespace tally {

absl::StatusOr<std::unique_ptr<ShardState>> ShardState::Create(ShardPlan plan,
                                                               const MakeShardMemory& make_memory,
                                                               Outbox& out, Observer& observer) {
  auto kept = std::make_unique<const ShardPlan>(std::move(plan));  // The memory refers to it.
  ASSIGN_OR_RETURN(
      std::unique_ptr<ShardMemory> memory,
      make_memory({kept->layout, std::max<int64_t>(kept->version_size(), 1), kept->rounds_sums}));
  std::unique_ptr<ShardState> state(
      new ShardState(std::move(kept), std::move(memory), out, observer));
  if (const ShardPlan& own = state->plan(); own.layout.has_embeddings()) {
    ASSIGN_OR_RETURN(std::vector<EmbeddingStore> stores,
                     EmbeddingStore::ForTables(own.layout, own.optimizers[0], own.first_version));
    ShardRows::Observer& of_rows = *state;
    state->rows_.emplace(own, std::move(stores), state->tasks_, of_rows);
  }
  return state;
}

ShardState::ShardState(std::unique_ptr<const ShardPlan> plan, std::unique_ptr<ShardMemory> memory,
                       Outbox& out, Observer& observer)
    : observer_(observer),
      plan_(std::move(plan)),
      memory_(std::move(memory)),
      tasks_(out, std::bind_front(&Observer::OnMemoryFailed, &observer)),
      versions_(*plan_, *memory_),
      retained_(*plan_, *memory_, versions_),
      aggregator_(*plan_, *memory_, tasks_, std::bind_front(&ShardState::OnRoot, this)),
      updater_(*plan_, *memory_, tasks_, std::bind_front(&ShardState::OnUpdated, this)),
      roots_(plan_->chunks.size()),
      directions_(plan_->layout.num_parts()),
      totals_(plan_->layout.num_parts()) {}

void ShardState::InitializeRows(bool are_loaded) {
  if (!rows_) return;
  awaits_first_rows_ = !are_loaded && !rows_->has_first_rows();
  if (!awaits_first_rows_) PublishRows();
}

absl::Status ShardState::Initialize(ChunkState state) {
  if (rows_ && state.id.value() >= plan_->layout.num_chunks()) {
    if (!awaits_first_rows_) return absl::OkStatus();
    RETURN_IF_ERROR(rows_->AddFirstRows(state.id, state.weights));
    InitializeRows(/*are_loaded=*/false);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const size_t index, plan_->IndexOf(state.id));
  if (!plan_->layout.Fits(state.id, state.weights.size()))
    return Malformed("a chunk does not fit the layout");
  if (initialized() || versions_.HasNext(index)) return absl::OkStatus();

  absl::StatusOr<ChunkState> imported = memory_->Import(std::move(state));
  if (!tasks_.Accept(imported.status())) return absl::OkStatus();  // The chunk is not to blame.
  state = *std::move(imported);
  const Version first = plan_->first_version;
  if (first > Version(0))
    RETURN_IF_ERROR(updater_.optimizer(index).Restore(std::move(state.optimizer)));
  retained_.Restore(index, state);
  if (plan_->chunks[index].range.empty()) {
    state.past.assign(plan_->staleness, retained_.Constant(index));
  } else {
    memory_->Write(state.weights, versions_.NextFloats(index).get());
  }
  for (int back = 1; back <= std::min<int64_t>(plan_->staleness, first.value()); ++back) {
    if (back > std::ssize(state.past))
      return absl::DataLossError("it lacks the versions that staleness needs");
    const Payload& past = state.past[back - 1];
    versions_.AddPast(first - back, index, {past, memory_->Served(state.id, past)});
  }
  Publish(index, {}, memory_->Served(state.id, NextOf(index)));
  return absl::OkStatus();
}

ChunkId ShardState::FirstLiveChunk() const {
  for (int part = 0; part < plan_->layout.num_parts(); ++part) {
    if (!directions_[part].stopped()) return ChunkId(plan_->layout.parts()[part].chunks.lo);
  }
  return {};
}

int64_t ShardState::FirstMissing() const {
  return std::min(aggregator_.FirstMissing(),
                  rows_ ? rows_->FirstMissing() : Schedule::kMaxSlicesPerStep);
}

void ShardState::Limit(Version limit) {
  if (std::exchange(limit_, limit) != limit) AdvanceAll();
}

absl::Status ShardState::Direct(
    const google::protobuf::RepeatedPtrField<proto::Limit::Part>& parts) {
  if (parts.size() > plan_->layout.num_parts()) return Malformed("there is no such part");
  std::ranges::copy(parts, directions_.begin());
  return absl::OkStatus();
}

void ShardState::OnVerdict(const proto::Verdict& verdict) {
  updater_.OnVerdict(verdict);
  AdvanceAll();
}

std::vector<ChunkState> ShardState::Snapshot() {
  std::vector<ChunkState> states;
  for (size_t index = 0; index < plan_->chunks.size(); ++index) {
    states.push_back({plan_->chunks[index].id, versions_.Present(index).exact,
                      updater_.optimizer(index).Snapshot()});
    retained_.Save(index, states.back());
    states.back().frozen = plan_->chunks[index].range.empty();
  }
  return states;
}

bool ShardState::VisitAverage(Version version, bool as_served, VersionStore::Visitor visit) {
  if (!plan_->has_ema || version != this->version() || versions_.begun() != version) return false;
  for (size_t index = 0; index < plan_->chunks.size(); ++index) {
    const ShardPlan::Chunk& chunk = plan_->chunks[index];
    const VersionStore::Chunk& weights = versions_.Present(index);
    if (const Floats average =
            chunk.range.empty() ? nullptr : updater_.optimizer(index).Average()) {
      const Payload exact = Share(average, 0, chunk.range.size());
      visit(chunk.id, as_served ? memory_->Served(chunk.id, exact) : exact);
    } else {
      visit(chunk.id, as_served ? weights.served : weights.exact);
    }
  }
  return true;
}

absl::StatusOr<std::vector<ChunkState>> ShardState::Export(std::vector<ChunkState> chunks) const {
  for (ChunkState& chunk : chunks) {
    ASSIGN_OR_RETURN(chunk, memory_->Export(std::move(chunk)));
  }
  return chunks;
}

void ShardState::OnRoot(size_t index, Aggregator::Root root) {
  if (plan_->AwaitsVerdict(version())) updater_.Measure(index, root);
  roots_[index] = std::move(root);
  Advance(index);
}

void ShardState::AdvanceAll() {
  for (size_t index = 0; index < roots_.size(); ++index) Advance(index);
  AdvanceRows();
}

void ShardState::OnRowsSummed(std::vector<double> squares) {
  updater_.SetRowSquares(std::move(squares));
  AdvanceRows();
}

void ShardState::AdvanceRows() {
  if (!rows_ || !rows_->is_summed() || version() >= limit_ || !updater_.may_apply()) return;
  versions_.Begin();
  rows_->Apply(updater_.FactorsOf(0, directions_[0].has_rate() ? directions_[0].rate() : 1),
               updater_.Skips(0));
}

void ShardState::OnRowsUpdated(const absl::Status& finite) {
  finite.ok() ? PublishRows() : observer_.OnDiverged(finite);
}

void ShardState::PublishRows() {
  const bool is_last = versions_.PublishRows();
  observer_.OnRowsMade(rows_->version());
  if (is_last) BeginStep();
}

void ShardState::Advance(size_t index) {
  if (!roots_[index] || version() >= limit_ || !updater_.may_apply()) return;
  const absl::Status agreed = CheckAgreement(roots_[index]->totals, plan_->layout, version());
  if (!agreed.ok()) return observer_.OnRefused(agreed);

  Aggregator::Root root = *std::exchange(roots_[index], std::nullopt);
  const ShardPlan::Chunk& chunk = plan_->chunks[index];
  const proto::Limit::Part& directions = directions_[chunk.part];
  const bool is_frozen = chunk.range.empty();
  root.totals.nonfinite = root.totals.nonfinite || updater_.Skips(chunk.part);
  versions_.Begin();
  // A worker may have heard from another shard that the part has stopped.
  if (directions.stopped() || (root.nodes[0].empty() && !is_frozen)) retained_.Stop(index);
  if (is_frozen || retained_.IsStopped(index)) return CarryOver(index, std::move(root.totals));

  if (directions.has_best() && Version(directions.best()) == version()) retained_.KeepAsBest(index);
  updater_.Apply(index, std::move(root), directions.has_rate() ? directions.rate() : 1,
                 versions_.PresentFloats(index), versions_.NextFloats(index));
}

void ShardState::CarryOver(size_t index, Totals totals) {
  tasks_.Start(
      "carry over",
      [&memory = *memory_, id = plan_->chunks[index].id, constant = retained_.Constant(index),
       weights = versions_.Present(index).exact]() -> absl::StatusOr<Payload> {
        return constant.empty() ? memory.CopyOf(id, weights) : constant;
      },
      [this, index, totals = std::move(totals)](const Payload& constant) {
        retained_.SetConstant(index, constant);
        // Workers get no data of a part that has stopped.
        Publish(index, totals,
                retained_.IsStopped(index) ? constant : versions_.Present(index).served);
      });
  updater_.PassOver(index);
}

void ShardState::OnUpdated(size_t index, const Totals& totals,
                           const ShardMemory::Updated& updated) {
  if (!updated.finite.ok() && !plan_->parts_end_alone) return observer_.OnDiverged(updated.finite);
  Publish(index, totals, updated.served);
}

Payload ShardState::NextOf(size_t index) const {
  const Payload& constant = retained_.Constant(index);
  if (!constant.empty()) return constant;
  return Share(versions_.NextFloats(index), 0, plan_->chunks[index].range.size());
}

void ShardState::Publish(size_t index, Totals totals, const Payload& served) {
  const ShardPlan::Chunk& chunk = plan_->chunks[index];
  const Version made = version() + 1;
  if (chunk.id == ChunkId(0) && initialized()) versions_.SetNextState(totals.State());
  totals_[chunk.part] = std::move(totals);
  const bool is_last = versions_.Publish(index, {NextOf(index), served});
  observer_.OnChunkMade(made, chunk.id, served);
  if (is_last) BeginStep();
}

void ShardState::BeginStep() {
  aggregator_.Begin(version());
  updater_.Begin(version());
  if (rows_) rows_->Begin(version());
  observer_.OnVersionMade(totals_);
}

}  // namespace tally
