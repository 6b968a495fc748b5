#include "server/shard/memory_cap.h"

#include <algorithm>
#include <bit>

#include "common/numbers/floats.h"
#include "common/numbers/safetensors_encoder.h"
#include "server/optimizer/update_rules.h"

namespace tally {
namespace {

// Server 0 holds one piece of a model at a time, as it has come and as it leaves.
int64_t BytesInTransit(const Layout& layout) {
  int64_t reordered = 0;
  for (const proto::Tensor& tensor : layout.proto().tensors()) {
    if (!tensor.order().empty()) reordered = std::max(reordered, BytesOf(tensor));
  }
  const int64_t piece = FloatBytes(SafetensorsEncoder::kChunksPerPiece * Layout::kMaxChunk);
  return 2 * std::min(piece + reordered, FloatBytes(layout.size()));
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
  for (const Plan::Part& part : plan.parts)
    kept = std::max<int64_t>(kept, CountMoments(part.job.optimizer()));
  kept += staleness;
  if (plan.job().keep_best() != proto::Job::MEASURE_UNSPECIFIED) ++kept;
  if (plan.parts_end_alone) kept += 1 + staleness;  // Of those that have stopped.

  const int64_t narrow = plan.job().wire() == proto::Job::BF16 ? 3 + staleness : 0;
  return (4 + 2 * kept + narrow) * bytes + 2 * gradients +
         (shard == 0 ? BytesInTransit(layout) : 0);
}

}  // namespace tally
