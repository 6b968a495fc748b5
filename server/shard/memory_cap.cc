#include "server/shard/memory_cap.h"

#include <algorithm>
#include <bit>

#include "common/protocol/plan.h"
#include "server/optimizer/optimizer.h"

namespace tally {

int64_t ServerMemoryCap(const proto::Plan& plan, const Layout& layout, const Schedule& schedule,
                        int shard, int servers, int64_t spare_bytes) {
  const int64_t bytes = FloatBytes(layout.SizeOfChunks(layout.ChunksOf(shard, servers)));
  const int64_t slices = schedule.full_step().count();
  const int64_t depth = std::bit_width(static_cast<uint64_t>(slices - 1));
  int64_t kept = 0;
  for (const proto::Job* job : JobsOf(plan)) {
    kept = std::max(kept, static_cast<int64_t>(CountMoments(job->optimizer())));
  }
  if (plan.job().keep_best() != proto::Job::MEASURE_UNSPECIFIED) ++kept;
  if (layout.num_parts() > 1) ++kept;  // Those that have stopped.
  const int64_t gradients = (depth + 1) * bytes + std::min(spare_bytes, slices * bytes);
  const int64_t staleness = plan.job().staleness();
  kept += staleness * (layout.num_parts() > 1 ? 2 : 1);
  const int64_t narrow = plan.job().wire() == proto::Job::BF16 ? 3 + staleness : 0;
  return (4 + 2 * kept + narrow) * bytes + 2 * gradients +
         (shard == 0 ? FloatBytes(layout.size()) : 0);
}

}  // namespace tally
