#include "server/shard/host_memory.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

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

// In floats: the most that `bytes` gives for any chunk.
int64_t RoomFor(const Layout& layout, absl::FunctionRef<int64_t(ChunkId)> bytes) {
  int64_t largest = 0;
  for (const ChunkId id : layout.AllChunks()) largest = std::max(largest, bytes(id));
  return CeilDiv(largest, sizeof(float));
}

class HostMemory final : public ShardMemory {
 public:
  explicit HostMemory(const Options& options)
      : layout_(options.layout),
        narrow_(options.rounds_sums),
        versions_(options.version_size),
        sums_(RoomFor(layout_, [&](ChunkId id) { return NodeBytes(SizeOf(id)); })),
        narrow_weights_(
            RoomFor(layout_, [&](ChunkId id) { return NarrowWeightsBytes(layout_, id); })) {}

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
    return NarrowWeights(layout_, chunk, ReadFloats(weights, scratch), narrow_weights_.Acquire());
  }

  absl::StatusOr<ChunkState> Import(ChunkState state) override { return state; }
  absl::StatusOr<ChunkState> Export(ChunkState state) override { return state; }

  absl::StatusOr<Payload> Add(ChunkId chunk, const Payload& left, const Payload& right) override {
    const Floats sum = sums_.Acquire();
    if (narrow_) return NarrowGradient(SumOf({chunk, {left, right}}).left, SizeOf(chunk), sum);
    VectorAdd(Read(left, 0), Read(right, 1), SizeOf(chunk), sum.get());
    return Share(sum, 0, SizeOf(chunk));
  }

  absl::StatusOr<std::vector<double>> Measure(absl::Span<const Root> roots) override {
    std::vector<double> squares;
    for (const Root& root : roots) squares.push_back(root.optimizer->Measure(SumOf(root)));
    return squares;
  }

  absl::StatusOr<std::vector<Updated>> Apply(absl::Span<const Update> updates) override {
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
  FloatPool sums_;
  FloatPool narrow_weights_;
};

}  // namespace

std::unique_ptr<ShardMemory> HostShardMemory(const ShardMemory::Options& options) {
  return std::make_unique<HostMemory>(options);
}

}  // namespace tally
