#include "server/shard_state.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "common/errors.h"
#include "common/vector_add.h"
#include "common/wire.h"
#include "server/learning_rate.h"

namespace tally {
namespace {

// A worker that died half way through a push leaves some chunks a step ahead, and the others
// still need that step's weights from them.
constexpr int64_t kKeptVersions = 2;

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

Totals TotalsOf(const std::vector<ChunkSum::Value>& root) {
  return root.size() == 2 ? root[0].totals + root[1].totals : root[0].totals;
}

RootSum SumOf(const std::vector<ChunkSum::Value>& root, Totals totals) {
  return {Operand(root[0], 0), root.size() == 2 ? Operand(root[1], 1) : nullptr, std::move(totals)};
}

bool HasSettings(const proto::Tensor& tensor, const proto::Setup& setup) {
  if (tensor.part() >= setup.optimizers_size()) return false;
  const proto::Optimizer& optimizer = setup.optimizers(tensor.part());
  const bool needs_betas = optimizer.kind() != proto::Optimizer::SGD &&
                           optimizer.kind() != proto::Optimizer::RMSPROP &&
                           optimizer.kind() != proto::Optimizer::ADAGRAD;
  return (!needs_betas || optimizer.betas_size() == 2) &&
         Range{0, optimizer.groups_size() + 1}.Contains(tensor.group());
}

}  // namespace

absl::StatusOr<std::unique_ptr<ShardState>> ShardState::Create(const proto::Setup& setup, int shard,
                                                               int servers, Outbox& out,
                                                               Observer& observer) {
  ASSIGN_OR_RETURN(Layout layout, Layout::Parse(setup.layout()));
  ASSIGN_OR_RETURN(const Schedule schedule,
                   MakeSchedule(setup.batch(), setup.train_examples(), setup.steps()));
  const auto has_settings = [&](const proto::Tensor& tensor) { return HasSettings(tensor, setup); };
  if (!std::ranges::all_of(layout.proto().tensors(), has_settings)) {
    return Malformed("a part of the model has no optimizer");
  }
  if (shard >= layout.num_chunks() ||
      !Range{0, setup.steps() + 1}.Contains(setup.checkpoint().version())) {
    return Malformed("the shard has no chunk, or the job has no such version");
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
      awaits_verdicts_(setup.awaits_verdicts()),
      size_(layout_.SizeOfChunks(layout_.ChunksOf(shard, servers))),
      slabs_(size_),
      sums_(LargestChunk(layout_)),
      first_version_(setup.checkpoint().version()),
      version_(first_version_ - 1),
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

absl::Status ShardState::Initialize(ChunkId chunk, const Payload& weights,
                                    std::optional<OptimizerState> optimizer, Payload best) {
  ASSIGN_OR_RETURN(const size_t index, IndexOf(chunk, weights));
  if (initialized() || (!versions_.empty() && !versions_[first_version_].chunks[index].empty())) {
    return absl::OkStatus();
  }
  if (optimizer) RETURN_IF_ERROR(chunks_[index].optimizer.Restore(*std::move(optimizer)));
  chunks_[index].best = std::move(best);
  CopyFloats(weights, &next_[chunks_[index].range.lo]);
  Publish(index, {});
  return absl::OkStatus();
}

bool ShardState::VisitBest(Visitor visit) const {
  if (chunks_[0].best.empty()) return false;
  for (const Chunk& chunk : chunks_) visit(chunk.id, chunk.best);
  return true;
}

bool ShardState::Visit(Version version, Visitor visit) const {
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

int64_t ShardState::FirstUnsettled() {
  if (additions_ == 0) settled_ = FirstMissing();
  return settled_;
}

void ShardState::Limit(Version limit) {
  if (std::exchange(limit_, limit) != limit) AdvanceAll();
}

proto::Measured ShardState::Measures() const {
  proto::Measured measured;
  measured.set_step(version_.value());
  for (const Chunk& chunk : chunks_) measured.add_squares(chunk.squares);
  return measured;
}

void ShardState::OnVerdict(const proto::Verdict& verdict) {
  if (Step(verdict.step()) != version_ || !measured()) return;
  verdict_ = verdict;
  AdvanceAll();
}

std::vector<ChunkState> ShardState::Snapshot() {
  std::vector<ChunkState> states;
  Visit(version_, [&](ChunkId id, const Payload& weights) {
    Chunk& chunk = chunks_[states.size()];
    states.push_back({id, weights, chunk.optimizer.Snapshot(), chunk.best});
  });
  return states;
}

absl::StatusOr<size_t> ShardState::IndexOf(ChunkId chunk, const Payload& data) const {
  if (!layout_.Fits(chunk, data.size()) || Layout::OwnerOf(chunk, servers_) != shard_) {
    return Malformed(
        absl::StrCat("server ", shard_, " has no chunk ", chunk, " of ", data.size(), " bytes"));
  }
  return chunk.value() / servers_;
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
  if (version_ < limit_ && (verdict_ || !awaits_verdicts_))
    StartApply(index, std::exchange(root, {}));
}

void ShardState::StartMeasuring(size_t index) {
  ++applications_;
  out_.Start(
      TaskKind::kCompute,
      [&optimizer = chunks_[index].optimizer, root = chunks_[index].root] {
        return optimizer.Measure(SumOf(root, TotalsOf(root)));
      },
      [this, index](double squares) {
        --applications_;
        chunks_[index].squares = squares;
        ++measured_;
      });
}

void ShardState::StartAddition(size_t index, ChunkSum::Addition addition) {
  const Node node = addition.sum;
  ++additions_;
  out_.Start(
      TaskKind::kCompute,
      [this, addition = std::move(addition), size = chunks_[index].range.size()] {
        const Floats sum = sums_.Acquire();
        VectorAdd(Operand(addition.left, 0), Operand(addition.right, 1), size, sum.get());
        return ChunkSum::Value{Share(sum, 0, size), addition.left.totals + addition.right.totals};
      },
      [this, index, node, step = version_](ChunkSum::Value sum) {
        --additions_;
        if (retired_ || step != version_) return;  // A larger node may have overtaken this one.
        chunks_[index].sum.Complete(node, std::move(sum));
        Advance(index);
      });
}

void ShardState::StartApply(size_t index, std::vector<ChunkSum::Value> root) {
  if (!next_) next_ = slabs_.Acquire();
  ++applications_;
  Chunk& chunk = chunks_[index];
  if (best_version_ == version_) chunk.best = versions_[version_].chunks[index];
  Totals totals = TotalsOf(root);
  totals.nonfinite = verdict_ && verdict_->skip();
  const StepFactors factors{
      .rate = RateFactor(settings_[layout_.chunk(chunk.id).part].schedule(), schedule_, version_),
      .gradient = verdict_ ? verdict_->scale() : 1};
  out_.Start(
      TaskKind::kCompute,
      [&chunk, root = std::move(root), totals, factors, from = versions_[version_].floats,
       to = next_] {
        return chunk.optimizer.Apply(SumOf(root, totals), &from[chunk.range.lo],
                                     &to[chunk.range.lo], factors);
      },
      [this, index, totals](const absl::Status& status) {
        --applications_;
        if (retired_) return;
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
    versions_.erase(slab->first - kKeptVersions);
  }
  slab->second.chunks[index] = Share(next_, chunk.range.lo, chunk.range.size());
  observer_.OnChunkMade(version_ + 1, chunk.id, slab->second.chunks[index]);
  if (--behind_ > 0) return;

  version_ = version_ + 1;
  behind_ = std::ssize(chunks_);
  next_.reset();
  settled_ = 0;
  measured_ = 0;
  verdict_.reset();
  for (Chunk& each : chunks_) each.sum = ChunkSum(schedule_.SlicesOf(version_).count());
  observer_.OnVersionMade(totals);
}

}  // namespace tally
