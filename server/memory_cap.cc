#include "server/memory_cap.h"

#include <algorithm>
#include <bit>

#include "server/optimizer.h"

namespace tally {

int64_t ServerMemoryCap(const proto::Job& job, const Layout& layout, const Schedule& schedule,
                        int shard, int servers, int64_t spare_bytes) {
  const int64_t bytes = FloatBytes(layout.SizeOfChunks(layout.ChunksOf(shard, servers)));
  const int64_t slices = schedule.full_step().count();
  const int64_t depth = std::bit_width(static_cast<uint64_t>(slices - 1));
  const int64_t kept = static_cast<int64_t>(CountMoments(job.optimizer())) +
                       (job.keep_best() == proto::Job::MEASURE_UNSPECIFIED ? 0 : 1);
  const int64_t gradients = (depth + 1) * bytes + std::min(spare_bytes, slices * bytes);
  return (4 + 2 * kept) * bytes + 2 * gradients + (shard == 0 ? FloatBytes(layout.size()) : 0);
}

}  // namespace tally
