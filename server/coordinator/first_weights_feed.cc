#include "server/coordinator/first_weights_feed.h"

#include <algorithm>
#include <vector>

#include "common/base/errors.h"

namespace tally {
namespace {

constexpr int64_t kChunksAtOnce = 8;

}  // namespace

void FirstWeightsFeed::SendFrom(uint32_t generation, int64_t first) {
  if (!shards_.IsCurrent(generation)) return;
  const Range ids{first, std::min(first + kChunksAtOnce, chunks_)};
  out_.Start(
      {TaskKind::kDisk, "first weights"},
      [source = source_, ids]() -> absl::StatusOr<std::vector<Payload>> {
        std::vector<Payload> chunks;
        for (int64_t id = ids.lo; id < ids.hi; ++id) {
          ASSIGN_OR_RETURN(chunks.emplace_back(), source(ChunkId(id)));
        }
        return chunks;
      },
      [this, generation, ids](const absl::StatusOr<std::vector<Payload>>& chunks) {
        if (!shards_.IsCurrent(generation)) return;
        if (!chunks.ok()) return on_error_(chunks.status());
        for (int64_t id = ids.lo; id < ids.hi; ++id)
          shards_.SendFirstWeights(ChunkId(id), (*chunks)[id - ids.lo]);
        if (ids.hi < chunks_)
          shards_.WhenSent([this, generation, ids] { SendFrom(generation, ids.hi); });
      });
}

}  // namespace tally
