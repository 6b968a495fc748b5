#include "server/shard/shard_state.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"
#include "server/optimizer/learning_rate.h"
#include "server/optimizer/loop_changes.h"

namespace tally {
namespace {

// A worker that died half way through a push leaves some chunks a step ahead, and the others
// still need that step's weights from them. Staleness adds to this.
constexpr int64_t kKeptVersions = 2;

int64_t SizeInSlab(const Layout::Chunk& chunk) { return chunk.frozen ? 0 : chunk.range.size(); }

int64_t SlabSize(const Layout& layout, absl::Span<const ChunkId> chunks) {
  int64_t size = 0;
  for (const ChunkId id : chunks) size += SizeInSlab(layout.chunk(id));
  return size;
}

bool HasSettings(const proto::Tensor& tensor, const proto::Setup& setup) {
  if (tensor.part() >= setup.optimizers_size()) return false;
  const proto::Optimizer& optimizer = setup.optimizers(tensor.part());
  if (!HasRule(optimizer)) return false;
  if (!setup.param_groups().empty()) {
    const bool is_trained = tensor.role() == proto::Tensor::PARAMETER && !tensor.frozen();
    return Range{is_trained ? 1 : 0, setup.param_groups_size() + 1}.Contains(tensor.group());
  }
  return Range{0, optimizer.groups_size() + 1}.Contains(tensor.group());
}

bool HasDiscreteTensor(const Layout& layout, ChunkId chunk) {
  return std::ranges::any_of(layout.chunk(chunk).segments, [&](const Layout::Segment& segment) {
    return layout.tensor(segment.tensor).role() == proto::Tensor::DISCRETE;
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<ShardState>> ShardState::Create(const proto::Setup& setup, int shard,
                                                               int servers,
                                                               const MakeShardMemory& make_memory,
                                                               Outbox& out, Observer& observer) {
  ASSIGN_OR_RETURN(Layout layout, Layout::Parse(setup.layout()));
  ASSIGN_OR_RETURN(const Schedule schedule,
                   MakeSchedule(setup.batch(), setup.train_examples(), setup.steps()));
  const auto has_settings = [&](const proto::Tensor& tensor) { return HasSettings(tensor, setup); };
  if (!std::ranges::all_of(layout.proto().tensors(), has_settings)) {
    return Malformed("a part of the model has no optimizer that this release knows");
  }
  if (shard >= layout.Owners(servers) ||
      !Range{0, Schedule::kMaxStaleness + 1}.Contains(setup.staleness()) ||
      !Range{0, setup.steps() + 1}.Contains(setup.checkpoint().version())) {
    return Malformed("the shard has no chunk, or the job has no such version");
  }
  std::unique_ptr<ShardState> state(
      new ShardState(std::move(layout), setup, schedule, shard, servers, out, observer));
  const Layout& kept = state->layout_;
  ASSIGN_OR_RETURN(state->memory_, make_memory({kept, SlabSize(kept, kept.ChunksOf(shard, servers)),
                                                setup.wire() == proto::Job::BF16}));
  state->next_ = state->memory_->NewVersion();
  return state;
}

ShardState::ShardState(Layout layout, const proto::Setup& setup, Schedule schedule, int shard,
                       int servers, Outbox& out, Observer& observer)
    : out_(out),
      observer_(observer),
      layout_(std::move(layout)),
      settings_(setup.optimizers().begin(), setup.optimizers().end()),
      param_groups_(setup.param_groups()),
      schedule_(schedule),
      shard_(shard),
      awaits_verdicts_(setup.awaits_verdicts()),
      staleness_(setup.staleness()),
      bytes_(FloatBytes(layout_.SizeOfChunks(layout_.ChunksOf(shard, servers)))),
      first_version_(setup.checkpoint().version()),
      version_(first_version_ - 1),
      directions_(layout_.num_parts()),
      totals_(layout_.num_parts()),
      to_measure_(layout_.num_parts()),
      to_apply_(layout_.num_parts()) {
  int64_t offset = 0;
  for (const ChunkId id : layout_.ChunksOf(shard, servers)) {
    const Layout::Chunk& chunk = layout_.chunk(id);
    chunks_.push_back({id,
                       {offset, offset + SizeInSlab(chunk)},
                       ChunkOptimizer(layout_, id, settings_[chunk.part]),
                       ChunkSum(1)});
    offset += SizeInSlab(chunk);
  }
  behind_ = std::ssize(chunks_);
  SlabOf(first_version_).state = {setup.state().begin(), setup.state().end()};
}

absl::Status ShardState::Initialize(ChunkState state) {
  ASSIGN_OR_RETURN(const size_t index, IndexOf(state.id));
  if (!layout_.Fits(state.id, state.weights.size()))
    return Malformed("a chunk does not fit the layout");
  if (initialized() || !SlabOf(first_version_).chunks[index].empty()) return absl::OkStatus();
  Chunk& chunk = chunks_[index];
  absl::StatusOr<ChunkState> imported = memory_->Import(std::move(state));
  if (!Accept(imported.status())) return absl::OkStatus();  // The chunk is not to blame.
  state = *std::move(imported);
  if (first_version_ > Version(0))
    RETURN_IF_ERROR(chunk.optimizer.Restore(std::move(state.optimizer)));
  chunk.best = std::move(state.best);
  // In the first release such a chunk may have been frozen, and so its own best.
  if (chunk.best.empty() && first_version_ > Version(0) && HasDiscreteTensor(layout_, chunk.id))
    chunk.best = state.weights;
  if (chunk.range.empty()) {
    chunk.resting = memory_->CopyOf(chunk.id, state.weights);
    state.past.assign(staleness_, chunk.resting);
  } else {
    memory_->Write(state.weights, next_.get() + chunk.range.lo);
  }
  for (int back = 1; back <= std::min<int64_t>(staleness_, first_version_.value()); ++back) {
    if (back > std::ssize(state.past))
      return absl::DataLossError("it lacks the versions that staleness needs");
    Slab& slab = SlabOf(first_version_ - back);
    slab.chunks[index] = state.past[back - 1];
    slab.served[index] = memory_->Served(chunk.id, slab.chunks[index]);
  }
  Publish(index, {}, memory_->Served(chunk.id, NextOf(index)));
  return absl::OkStatus();
}

ShardState::Slab& ShardState::SlabOf(Version version) {
  Slab& slab = versions_[version];
  slab.chunks.resize(chunks_.size());
  slab.served.resize(chunks_.size());
  return slab;
}

std::vector<Payload> ShardState::PastOf(size_t index) const {
  if (chunks_[index].stopped_at) return chunks_[index].past;
  std::vector<Payload> past;
  for (int back = 1; back <= staleness_ && !chunks_[index].range.empty(); ++back) {
    past.push_back(versions_.at(std::max(version_ - back, Version(0))).chunks[index]);
  }
  return past;
}

bool ShardState::VisitBest(int part, Visitor visit) const {
  for (const Chunk& chunk : chunks_) {
    if (layout_.chunk(chunk.id).part != part) continue;
    const Payload& best = layout_.chunk(chunk.id).frozen ? chunk.resting : chunk.best;
    if (best.empty()) return false;
    visit(chunk.id, best);
  }
  return true;
}

bool ShardState::IsStopped(ChunkId chunk, Version version) const {
  if (layout_.num_parts() == 1) return false;
  const std::optional<Version> stopped_at = chunks_[*IndexOf(chunk)].stopped_at;
  return stopped_at && *stopped_at < version;
}

ChunkId ShardState::FirstLiveChunk() const {
  for (int part = 0; part < layout_.num_parts(); ++part) {
    if (!directions_[part].stopped()) return ChunkId(layout_.parts()[part].chunks.lo);
  }
  return {};
}

bool ShardState::Visit(Version version, std::vector<Payload> Slab::* form, Visitor visit) const {
  const auto slab = versions_.find(version);
  if (slab == versions_.end()) return version > version_;
  for (size_t i = 0; i < chunks_.size(); ++i) {
    if (const Payload& data = (slab->second.*form)[i]; !data.empty()) visit(chunks_[i].id, data);
  }
  return true;
}

absl::StatusOr<int64_t> ShardState::Push(ChunkId chunk, Node node, ChunkSum::Value value) {
  ASSIGN_OR_RETURN(const size_t index, IndexOf(chunk));
  const bool may_be_empty =
      layout_.num_parts() > 1 && node == SumTree(schedule_.SlicesOf(version_).count()).root();
  if (value.data.size() != memory_->NodeBytes(chunks_[index].range.size()) &&
      !(may_be_empty && value.data.empty())) {
    return Malformed(absl::StrCat("chunk ", chunk, " does not have ", value.data.size(), " bytes"));
  }
  if (const auto& changes = value.totals.changes) {
    if (param_groups_.empty()) return Malformed("only a program has changes");
    if (changes->has_on_tensor() && !Range{0, layout_.num_tensors()}.Contains(changes->on_tensor()))
      return Malformed("there is no such tensor");
  }
  const int64_t fresh = chunks_[index].sum.Insert(node, std::move(value));
  Advance(index);
  return fresh;
}

int64_t ShardState::FirstMissing() const {
  int64_t first = Schedule::kMaxSlicesPerStep;
  for (const Chunk& chunk : chunks_) first = std::min(first, chunk.sum.FirstMissing());
  return first;
}

int64_t ShardState::FirstUnsettled() {
  if (additions_ == 0) settled_ = FirstMissing();
  return settled_;
}

void ShardState::Limit(Version limit) {
  if (std::exchange(limit_, limit) != limit) AdvanceAll();
}

absl::Status ShardState::Direct(
    const google::protobuf::RepeatedPtrField<proto::Limit::Part>& parts) {
  if (parts.size() > layout_.num_parts()) return Malformed("there is no such part");
  std::ranges::copy(parts, directions_.begin());
  return absl::OkStatus();
}

proto::Measured ShardState::Measures() const {
  proto::Measured measured;
  measured.set_step(version_.value());
  for (const Chunk& chunk : chunks_) measured.add_squares(chunk.squares);
  return measured;
}

void ShardState::OnVerdict(const proto::Verdict& verdict) {
  if (Step(verdict.step()) != version_ || !measured() ||
      verdict.parts_size() != layout_.num_parts())
    return;
  verdict_ = verdict;
  AdvanceAll();
}

std::vector<ChunkState> ShardState::Snapshot() {
  std::vector<ChunkState> states;
  Visit(version_, [&](ChunkId id, const Payload& weights) {
    Chunk& chunk = chunks_[states.size()];
    states.push_back({id, weights, chunk.optimizer.Snapshot(), chunk.best, PastOf(states.size())});
  });
  return states;
}

absl::StatusOr<std::vector<ChunkState>> ShardState::Export(std::vector<ChunkState> chunks) const {
  for (ChunkState& chunk : chunks) {
    ASSIGN_OR_RETURN(chunk, memory_->Export(std::move(chunk)));
  }
  return chunks;
}

absl::StatusOr<size_t> ShardState::IndexOf(ChunkId chunk) const {
  const auto found = std::ranges::lower_bound(chunks_, chunk, {}, &Chunk::id);
  if (found != chunks_.end() && found->id == chunk) return found - chunks_.begin();
  return Malformed(absl::StrCat("server ", shard_, " has no chunk ", chunk));
}

void ShardState::AdvanceAll() {
  for (size_t index = 0; index < chunks_.size(); ++index) Advance(index);
}

void ShardState::Advance(size_t index) {
  ChunkSum& sum = chunks_[index].sum;
  while (std::optional<ChunkSum::Addition> addition = sum.TakeAddition()) {
    StartAddition(index, *std::move(addition));
  }
  std::vector<ChunkSum::Value>& root = chunks_[index].root;
  if (root.empty()) {
    root = sum.TakeRoot();
    if (root.empty()) return;
    if (awaits_verdicts_) StartMeasuring(index);
  }
  if (version_ >= limit_ || (awaits_verdicts_ && !verdict_)) return;
  // A job file's slices have no changes, and pay nothing for this.
  if (root.front().totals.changes || root.back().totals.changes) {
    const absl::Status agreed = CheckAgreement(RootOf(index).totals, layout_, version_);
    if (!agreed.ok()) return observer_.OnRefused(agreed);
  }
  StartApply(index);
}

bool ShardState::Accept(const absl::Status& status) {
  if (!retired_ && !status.ok()) observer_.OnMemoryFailed(status);
  return !retired_ && status.ok();
}

void ShardState::StartAddition(size_t index, ChunkSum::Addition addition) {
  const Node node = addition.sum;
  Totals totals = addition.left.totals + addition.right.totals;
  ++additions_;
  out_.Start(
      {TaskKind::kCompute, "shard add"},
      [&memory = *memory_, id = chunks_[index].id, left = std::move(addition.left.data),
       right = std::move(addition.right.data)]() -> absl::StatusOr<Payload> {
        if (left.empty()) return left;  // The chunk is frozen.
        return memory.Add(id, left, right);
      },
      [this, index, node, totals = std::move(totals),
       step = version_](absl::StatusOr<Payload> sum) {
        --additions_;
        // A larger node may have overtaken this one.
        if (!Accept(sum.status()) || step != version_) return;
        chunks_[index].sum.Complete(node, {*std::move(sum), totals});
        Advance(index);
      });
}

ShardMemory::Root ShardState::RootOf(size_t index) {
  Chunk& chunk = chunks_[index];
  ShardMemory::Root root{chunk.id, {chunk.root[0].data}, chunk.root[0].totals, &chunk.optimizer};
  if (chunk.root.size() == 2) {
    root.nodes.push_back(chunk.root[1].data);
    root.totals = root.totals + chunk.root[1].totals;
  }
  return root;
}

template <typename Item>
ShardState::Gathered<Item> ShardState::Gather(std::vector<Gathered<Item>>& by_part, size_t index,
                                              std::optional<Item> item) const {
  const int part = layout_.chunk(chunks_[index].id).part;
  Gathered<Item>& gathered = by_part[part];
  if (item) {
    const auto place = std::ranges::lower_bound(gathered.indices, index);
    gathered.items.insert(gathered.items.begin() + (place - gathered.indices.begin()),
                          *std::move(item));
    gathered.indices.insert(place, index);
  }
  // Such a memory has the only shard.
  if (memory_->takes_whole_parts() && ++gathered.seen < layout_.parts()[part].chunks.size())
    return {};
  return std::exchange(gathered, {});
}

void ShardState::StartMeasuring(size_t index) {
  std::optional<ShardMemory::Root> root = RootOf(index);
  if (root->nodes[0].empty()) {
    chunks_[index].squares = root->totals.nonfinite ? std::numeric_limits<double>::quiet_NaN() : 0;
    ++measured_;
    root.reset();
  }
  Gathered<ShardMemory::Root> due = Gather(to_measure_, index, std::move(root));
  if (due.items.empty()) return;
  ++applications_;
  out_.Start(
      {TaskKind::kCompute, "measure"},
      [&memory = *memory_, roots = std::move(due.items)] { return memory.Measure(roots); },
      [this, indices = std::move(due.indices)](const absl::StatusOr<std::vector<double>>& squares) {
        --applications_;
        if (!Accept(squares.status())) return;
        for (size_t i = 0; i < indices.size(); ++i) chunks_[indices[i]].squares = (*squares)[i];
        measured_ += indices.size();
      });
}

void ShardState::StartApply(size_t index) {
  Gathered<ShardMemory::Update> due = Gather(to_apply_, index, PlanUpdate(index));
  if (due.items.empty()) return;
  Totals totals = due.items[0].root.totals;  // A part's chunks all have the same.
  ++applications_;
  out_.Start(
      {TaskKind::kCompute, "apply"},
      [&memory = *memory_, updates = std::move(due.items)] { return memory.Apply(updates); },
      [this, indices = std::move(due.indices),
       totals = std::move(totals)](absl::StatusOr<std::vector<ShardMemory::Updated>> updated) {
        --applications_;
        if (!Accept(updated.status())) return;
        for (size_t i = 0; i < indices.size(); ++i) {
          auto& [finite, served] = (*updated)[i];
          if (finite.ok() || layout_.num_parts() > 1) {
            Publish(indices[i], totals, std::move(served));
          } else {
            observer_.OnDiverged(finite);
          }
        }
      });
}

std::optional<ShardMemory::Update> ShardState::PlanUpdate(size_t index) {
  if (!next_) next_ = memory_->NewVersion();
  Chunk& chunk = chunks_[index];
  const int part = layout_.chunk(chunk.id).part;
  const proto::Limit::Part& directions = directions_[part];
  ShardMemory::Root root = RootOf(index);
  chunk.root.clear();
  root.totals.nonfinite = root.totals.nonfinite || (verdict_ && verdict_->parts(part).skip());
  // A worker may have heard from another shard that the part has stopped.
  if (!chunk.stopped_at &&
      (directions.stopped() || (root.nodes[0].empty() && !chunk.range.empty()))) {
    for (const Payload& version : PastOf(index))
      chunk.past.push_back(memory_->CopyOf(chunk.id, version));
    chunk.stopped_at = version_;
  }
  if (chunk.stopped_at || chunk.range.empty()) {
    CarryOver(index, std::move(root.totals));
    return std::nullopt;
  }

  const Slab& slab = versions_[version_];
  if (directions.has_best() && Version(directions.best()) == version_) {
    // A sweep's parts have their best in different versions, and must not keep a slab each.
    const Payload& weights = slab.chunks[index];
    chunk.best = layout_.num_parts() == 1 ? weights : memory_->CopyOf(chunk.id, weights);
  }
  const StepFactors factors{.rate = RateFactor(settings_[part].schedule(), schedule_, version_),
                            .gradient = verdict_ ? verdict_->parts(part).scale() : 1,
                            .param_groups = param_groups_.empty() ? nullptr : &param_groups_,
                            .step = version_,
                            .lateness = std::min<int64_t>(staleness_, version_.value())};
  const auto chunk_of = [&](const Floats& version) {
    return Floats(version, version.get() + chunk.range.lo);
  };
  return ShardMemory::Update{std::move(root), factors, chunk_of(slab.floats), chunk_of(next_)};
}

void ShardState::CarryOver(size_t index, Totals totals) {
  ++applications_;
  out_.Start(
      {TaskKind::kCompute, "carry over"},
      [&memory = *memory_, id = chunks_[index].id, resting = chunks_[index].resting,
       weights = versions_[version_].chunks[index]] {
        return resting.empty() ? memory.CopyOf(id, weights) : resting;
      },
      [this, index, totals = std::move(totals)](Payload resting) {
        --applications_;
        chunks_[index].resting = std::move(resting);
        if (retired_) return;
        // Workers get no data of a part that has stopped.
        Publish(
            index, totals,
            chunks_[index].stopped_at ? chunks_[index].resting : versions_[version_].served[index]);
      });
}

Payload ShardState::NextOf(size_t index) const {
  const Chunk& chunk = chunks_[index];
  return chunk.resting.empty() ? Share(next_, chunk.range.lo, chunk.range.size()) : chunk.resting;
}

void ShardState::Publish(size_t index, Totals totals, Payload served) {
  const ChunkId id = chunks_[index].id;
  Slab& slab = SlabOf(version_ + 1);
  if (id == ChunkId(0) && initialized()) slab.state = totals.State();
  totals_[layout_.chunk(id).part] = std::move(totals);
  versions_.erase(version_ + 1 - kKeptVersions - staleness_);
  slab.floats = next_;
  slab.chunks[index] = NextOf(index);
  slab.served[index] = std::move(served);
  observer_.OnChunkMade(version_ + 1, id, slab.served[index]);
  if (--behind_ > 0) return;

  version_ = version_ + 1;
  behind_ = std::ssize(chunks_);
  next_.reset();
  settled_ = 0;
  measured_ = 0;
  verdict_.reset();
  for (Chunk& each : chunks_) each.sum = ChunkSum(schedule_.SlicesOf(version_).count());
  observer_.OnVersionMade(totals_);
}

}  // namespace tally
