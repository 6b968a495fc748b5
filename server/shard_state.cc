#include "server/shard_state.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "common/errors.h"
#include "common/vector_add.h"
#include "common/wire.h"

namespace tally {
namespace {

// A worker that died half way through a push leaves some chunks a step ahead, and the others
// still need that step's weights from them.
constexpr int64_t kKeptVersions = 2;

// A hold lasts a round trip, unless some shard is out of reach. Then memory must not fill up.
constexpr int64_t kStepsWhileHolding = 2;

int64_t LargestChunk(const Layout& layout) {
  int64_t largest = 0;
  for (const ChunkId id : layout.AllChunks()) {
    largest = std::max(largest, layout.chunk(id).range.size());
  }
  return largest;
}

// Data from the network comes in unaligned pieces. Joining them here, just before they are read,
// leaves them in this core's cache.
const float* Operand(const ChunkSum::Value& value, int side) {
  thread_local std::array<std::vector<float>, 2> scratch;
  return ReadFloats(value.data, scratch[side]);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ShardState>> ShardState::Create(const proto::Setup& setup, int shard,
                                                               int servers, Outbox& out,
                                                               Observer& observer) {
  ASSIGN_OR_RETURN(Layout layout, Layout::Parse(setup.layout()));
  ASSIGN_OR_RETURN(const Schedule schedule,
                   MakeSchedule(setup.batch(), setup.train_examples(), setup.steps()));
  const auto is_whole = [](const proto::Optimizer& optimizer) {
    return optimizer.kind() == proto::Optimizer::SGD || optimizer.betas_size() == 2;
  };
  if (layout.tensor(layout.num_tensors() - 1).part() >= setup.optimizers_size() ||
      !std::ranges::all_of(setup.optimizers(), is_whole)) {
    return Malformed("a part of the model has no optimizer");
  }
  return std::unique_ptr<ShardState>(
      new ShardState(std::move(layout), setup, schedule, shard, servers, out, observer));
}

ShardState::ShardState(Layout layout, const proto::Setup& setup, Schedule schedule, int shard,
                       int servers, Outbox& out, Observer& observer)
    : out_(out),
      observer_(observer),
      layout_(std::move(layout)),
      settings_(setup.optimizers().begin(), setup.optimizers().end()),
      schedule_(schedule),
      shard_(shard),
      servers_(servers),
      size_(layout_.SizeOfChunks(layout_.ChunksOf(shard, servers))),
      slabs_(size_),
      sums_(LargestChunk(layout_)),
      next_(slabs_.Acquire()) {
  int64_t offset = 0;
  for (const ChunkId id : layout_.ChunksOf(shard, servers)) {
    const Layout::Chunk& chunk = layout_.chunk(id);
    chunks_.push_back({id,
                       {offset, offset + chunk.range.size()},
                       ChunkOptimizer(layout_, id, settings_[chunk.part]),
                       ChunkSum(1)});
    offset += chunk.range.size();
  }
  behind_ = std::ssize(chunks_);
}

absl::Status ShardState::Initialize(ChunkId chunk, const Payload& data) {
  ASSIGN_OR_RETURN(const size_t index, IndexOf(chunk, data));
  if (initialized() || (!versions_.empty() && !versions_[Version(0)].chunks[index].empty())) {
    return Malformed("a chunk of the first weights came twice");
  }
  CopyFloats(data, &next_[chunks_[index].range.lo]);
  Publish(index, {});
  return absl::OkStatus();
}

bool ShardState::Visit(Version version,
                       absl::FunctionRef<void(ChunkId, const Payload&)> visit) const {
  const auto slab = versions_.find(version);
  if (slab == versions_.end()) return version > version_;
  for (size_t i = 0; i < chunks_.size(); ++i) {
    if (!slab->second.chunks[i].empty()) visit(chunks_[i].id, slab->second.chunks[i]);
  }
  return true;
}

absl::StatusOr<int64_t> ShardState::Push(ChunkId chunk, Node node, ChunkSum::Value value) {
  ASSIGN_OR_RETURN(const size_t index, IndexOf(chunk, value.data));
  const int64_t fresh = chunks_[index].sum.Insert(node, std::move(value));
  Advance(index);
  return fresh;
}

int64_t ShardState::FirstMissing() const {
  int64_t first = Schedule::kMaxSlicesPerStep;
  for (const Chunk& chunk : chunks_) first = std::min(first, chunk.sum.FirstMissing());
  return first;
}

void ShardState::Pin(std::set<Version> versions, Version limit) {
  pinned_ = std::move(versions);
  limit_ = limit;
  AdvanceAll();
}

void ShardState::Hold(bool holding) {
  held_at_ = holding ? std::optional(held_at_.value_or(version_)) : std::nullopt;
  AdvanceAll();
}

void ShardState::AdvanceAll() {
  FreeOldVersions();
  for (size_t index = 0; index < chunks_.size(); ++index) Advance(index);
}

absl::StatusOr<size_t> ShardState::IndexOf(ChunkId chunk, const Payload& data) const {
  if (!layout_.Fits(chunk, data.size()) || Layout::OwnerOf(chunk, servers_) != shard_) {
    return Malformed(
        absl::StrCat("server ", shard_, " has no chunk ", chunk, " of ", data.size(), " bytes"));
  }
  return chunk.value() / servers_;
}

void ShardState::Advance(size_t index) {
  ChunkSum& sum = chunks_[index].sum;
  while (std::optional<ChunkSum::Addition> addition = sum.TakeAddition()) {
    StartAddition(index, *std::move(addition));
  }
  if (version_ >= limit_ || (held_at_ && version_ >= *held_at_ + kStepsWhileHolding)) return;
  if (std::vector<ChunkSum::Value> root = sum.TakeRoot(); !root.empty()) {
    StartApply(index, std::move(root));
  }
}

void ShardState::StartAddition(size_t index, ChunkSum::Addition addition) {
  const Node node = addition.sum;
  out_.Start(
      TaskKind::kCompute,
      [this, addition = std::move(addition), size = chunks_[index].range.size()] {
        const Floats sum = sums_.Acquire();
        VectorAdd(Operand(addition.left, 0), Operand(addition.right, 1), size, sum.get());
        return ChunkSum::Value{Share(sum, 0, size), addition.left.totals + addition.right.totals};
      },
      [this, index, node, step = version_](ChunkSum::Value sum) {
        if (step != version_) return;  // A larger node has overtaken this one.
        chunks_[index].sum.Complete(node, std::move(sum));
        Advance(index);
      });
}

void ShardState::StartApply(size_t index, std::vector<ChunkSum::Value> root) {
  if (!next_) next_ = slabs_.Acquire();
  const bool is_split = root.size() == 2;
  const Totals totals = is_split ? root[0].totals + root[1].totals : root[0].totals;
  out_.Start(
      TaskKind::kCompute,
      [&chunk = chunks_[index], root = std::move(root), is_split, totals,
       from = versions_[version_].floats, to = next_] {
        const RootSum sum{Operand(root[0], 0), is_split ? Operand(root[1], 1) : nullptr, totals};
        return chunk.optimizer.Apply(sum, &from[chunk.range.lo], &to[chunk.range.lo]);
      },
      [this, index, totals](const absl::Status& status) {
        if (status.ok()) {
          Publish(index, totals);
        } else {
          observer_.OnDiverged(status);
        }
      });
}

void ShardState::Publish(size_t index, const Totals& totals) {
  const Chunk& chunk = chunks_[index];
  const auto [slab, is_first] = versions_.try_emplace(version_ + 1);
  if (is_first) {
    slab->second = {next_, std::vector<Payload>(chunks_.size())};
    FreeOldVersions();
  }
  slab->second.chunks[index] = Share(next_, chunk.range.lo, chunk.range.size());
  observer_.OnChunkMade(version_ + 1, chunk.id, slab->second.chunks[index]);
  if (--behind_ > 0) return;

  version_ = version_ + 1;
  behind_ = std::ssize(chunks_);
  next_.reset();
  for (Chunk& each : chunks_) each.sum = ChunkSum(schedule_.SlicesOf(version_).count());
  observer_.OnVersionMade(totals);
}

void ShardState::FreeOldVersions() {
  if (held_at_ || versions_.empty()) return;
  std::erase_if(versions_, [this, stale = newest() - kKeptVersions](const auto& entry) {
    return entry.first <= stale && !pinned_.contains(entry.first);
  });
}

}  // namespace tally
