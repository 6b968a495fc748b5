#include "server/shard/memory_cap.h"

#include <algorithm>
#include <bit>

#include "common/numbers/floats.h"
#include "common/numbers/safetensors_encoder.h"
#include "server/optimizer/optimizer_settings.h"
#include "server/optimizer/whole_rules.h"

namespace tally {
namespace {

// Server 0 holds one piece of a model at a time, as it has come and as it leaves.
int64_t BytesInTransit(const Layout& layout) {
  int64_t reordered = 0;
  for (const proto::Tensor& tensor : layout.proto().tensors()) {
    if (!tensor.order().empty()) reordered = std::max(reordered, BytesOf(tensor));
  }
  int64_t piece = SafetensorsEncoder::kChunksPerPiece * Layout::kMaxChunk;
  for (const ChunkId id : layout.AllChunks())
    piece = std::max(piece, layout.chunk(id).range.size());
  return 2 * std::min(FloatBytes(piece) + reordered, FloatBytes(layout.size()));
}

// All of a shard's whole tensors may be in their rules at once, each with two joined nodes.
int64_t BytesForWholeRules(const Layout& layout, int shard, int servers) {
  int64_t floats = 0;
  for (const ChunkId id : layout.ChunksOf(shard, servers)) {
    for (const auto& [tensor, range] : layout.chunk(id).segments)
      floats += layout.tensor(tensor).whole() ? range.size() : 0;
  }
  return (kWholeRuleArrays + 2) * FloatBytes(floats);
}

}  // namespace

int64_t ServerMemoryCap(const Plan& plan, int shard, int servers, int64_t spare_bytes) {
  const Layout& layout = plan.layout;
  const int64_t bytes = FloatBytes(layout.SizeOfChunks(layout.ChunksOf(shard, servers)));
  const int64_t slices = plan.schedule.full_step().count();
  const int64_t depth = std::bit_width(static_cast<uint64_t>(slices - 1));
  const int64_t gradients = (depth + 1) * bytes + std::min(spare_bytes, slices * bytes);

  // Copies of the shard, besides its versions.
  const int64_t staleness = plan.job().staleness();
  int64_t kept = 0;
  for (const Plan::Part& part : plan.parts) {
    const auto settings =
        OptimizerSettings::Resolve(part.job.optimizer(), plan.message.program().groups());
    if (settings.ok()) kept = std::max(kept, static_cast<int64_t>(settings->moments()));
  }
  if (plan.job().has_ema()) ++kept;
  kept += staleness;
  if (plan.job().keep_best() != proto::Job::MEASURE_UNSPECIFIED) ++kept;
  if (plan.parts_end_alone) kept += 1 + staleness;  // Of those that have stopped.

  const int64_t narrow = plan.job().wire() == proto::Job::BF16 ? 3 + staleness : 0;
  return (4 + 2 * kept + narrow) * bytes + 2 * gradients +
         BytesForWholeRules(layout, shard, servers) + (shard == 0 ? BytesInTransit(layout) : 0);
}

}  // namespace tally
