#include "server/shard/host_memory.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/numbers/vector_add.h"
#include "common/protocol/narrow.h"

namespace tally {
namespace {

// Data from the network comes in unaligned pieces. Joining them here, just before they are read,
// leaves them in this core's cache.
std::vector<float>& Scratch(int side) {
  thread_local std::array<std::vector<float>, 2> scratch;
  return scratch[side];
}

// A chunk that a whole tensor has made long must not leave each thread with that much.
void TrimScratch() {
  for (const int side : {0, 1}) {
    if (Scratch(side).capacity() > size_t{2} * Layout::kMaxChunk)
      std::vector<float>().swap(Scratch(side));
  }
}

// Recycles arrays that hold so many `bytes` of a chunk. Chunks of the usual length share theirs.
class ChunkPool {
 public:
  ChunkPool(const Layout& layout, absl::FunctionRef<int64_t(ChunkId)> bytes) {
    int64_t usual = 0;
    for (const ChunkId id : layout.AllChunks()) {
      const int64_t floats = CeilDiv(bytes(id), sizeof(float));
      if (layout.chunk(id).range.size() > Layout::kMaxChunk) {
        long_.emplace(id, floats);
      } else {
        usual = std::max(usual, floats);
      }
    }
    usual_ = FloatPool(usual);
  }

  Floats Acquire(ChunkId chunk) const {
    const auto own = long_.find(chunk);
    return (own == long_.end() ? usual_ : own->second).Acquire();
  }

 private:
  FloatPool usual_{0};
  std::map<ChunkId, FloatPool> long_;
};

class HostMemory final : public ShardMemory {
 public:
  explicit HostMemory(const Options& options)
      : layout_(options.layout),
        narrow_(options.rounds_sums),
        versions_(options.version_size),
        sums_(layout_, [&](ChunkId id) { return NodeBytes(SizeOf(id)); }),
        narrow_weights_(layout_, [&](ChunkId id) { return NarrowWeightsBytes(layout_, id); }) {}

  bool takes_whole_parts() const override { return false; }
  size_t NodeBytes(int64_t floats) const override { return floats * (narrow_ ? 2 : 4); }

  Floats NewVersion() override { return versions_.Acquire(); }
  void Write(const Payload& weights, float* to) override { CopyFloats(weights, to); }

  Payload CopyOf(ChunkId chunk, const Payload& weights) override {
    const Floats copy = AllocateFloats(SizeOf(chunk));
    CopyFloats(weights, copy.get());
    return Share(copy, 0, SizeOf(chunk));
  }

  Payload Served(ChunkId chunk, const Payload& weights) override {
    if (!narrow_) return weights;
    std::vector<float> scratch;
    return NarrowWeights(layout_, chunk, ReadFloats(weights, scratch),
                         narrow_weights_.Acquire(chunk));
  }

  absl::StatusOr<ChunkState> Import(ChunkState state) override { return state; }
  absl::StatusOr<ChunkState> Export(ChunkState state) override { return state; }

  absl::StatusOr<Payload> Add(ChunkId chunk, const Payload& left, const Payload& right) override {
    const absl::Cleanup trim = TrimScratch;
    const Floats sum = sums_.Acquire(chunk);
    if (narrow_) return NarrowGradient(SumOf({chunk, {left, right}}).left, SizeOf(chunk), sum);
    VectorAdd(Read(left, 0), Read(right, 1), SizeOf(chunk), sum.get());
    return Share(sum, 0, SizeOf(chunk));
  }

  absl::StatusOr<std::vector<double>> Measure(absl::Span<const Root> roots) override {
    const absl::Cleanup trim = TrimScratch;
    std::vector<double> squares;
    for (const Root& root : roots) squares.push_back(root.optimizer->Measure(SumOf(root)));
    return squares;
  }

  absl::StatusOr<std::vector<Updated>> Apply(absl::Span<const Update> updates) override {
    const absl::Cleanup trim = TrimScratch;
    std::vector<Updated> updated;
    for (const auto& [root, factors, weights, new_weights] : updates) {
      updated.push_back(
          {root.optimizer->Apply(SumOf(root), weights.get(), new_weights.get(), factors),
           Served(root.chunk, Share(new_weights, 0, SizeOf(root.chunk)))});
    }
    return updated;
  }

 private:
  int64_t SizeOf(ChunkId chunk) const { return layout_.chunk(chunk).range.size(); }

  // What these two return lasts until the thread's next call.
  const float* Read(const Payload& data, int side) const {
    std::vector<float>& scratch = Scratch(side);
    if (!narrow_) return ReadFloats(data, scratch);
    scratch.resize(std::max(scratch.size(), data.size() / 2));
    WidenGradient(data, scratch.data());
    return scratch.data();
  }

  RootSum SumOf(const Root& root) const {
    RootSum sum{Read(root.nodes[0], 0), root.nodes.size() == 2 ? Read(root.nodes[1], 1) : nullptr,
                root.totals};
    if (narrow_ && sum.right != nullptr) {
      // A worker that adds up the root rounds it, so this must too.
      RoundedAdd(sum.left, std::exchange(sum.right, nullptr), SizeOf(root.chunk),
                 Scratch(0).data());
    }
    return sum;
  }

  const Layout& layout_;
  const bool narrow_;
  FloatPool versions_;
  ChunkPool sums_;
  ChunkPool narrow_weights_;
};

}  // namespace

std::unique_ptr<ShardMemory> HostShardMemory(const ShardMemory::Options& options) {
  return std::make_unique<HostMemory>(options);
}

}  // namespace tally
