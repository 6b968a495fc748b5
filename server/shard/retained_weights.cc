#include "server/shard/retained_weights.h"

#include <algorithm>

namespace tally {
namespace {

bool HasDiscreteTensor(const Layout& layout, ChunkId chunk) {
  return std::ranges::any_of(layout.chunk(chunk).segments, [&](const Layout::Segment& segment) {
    return layout.tensor(segment.tensor).role() == proto::Tensor::DISCRETE;
  });
}

}  // namespace

void RetainedWeights::Restore(size_t index, const ChunkState& state) {
  Chunk& chunk = chunks_[index];
  chunk.best = state.best;
  // In the first release such a chunk may have been frozen, and so its own best.
  if (chunk.best.empty() && plan_.first_version > Version(0) &&
      HasDiscreteTensor(plan_.layout, state.id)) {
    chunk.best = state.weights;
  }
  if (plan_.chunks[index].range.empty()) chunk.constant = memory_.CopyOf(state.id, state.weights);
}

void RetainedWeights::Save(size_t index, ChunkState& state) const {
  state.best = chunks_[index].best;
  state.past = IsStopped(index) ? chunks_[index].past : versions_.Past(index);
}

void RetainedWeights::KeepAsBest(size_t index) {
  const Payload& weights = versions_.Present(index).exact;
  // Parts have their best in different versions, and must not keep a whole version each.
  chunks_[index].best =
      plan_.parts_end_alone ? memory_.CopyOf(plan_.chunks[index].id, weights) : weights;
}

void RetainedWeights::Stop(size_t index) {
  if (IsStopped(index)) return;
  for (const Payload& version : versions_.Past(index))
    chunks_[index].past.push_back(memory_.CopyOf(plan_.chunks[index].id, version));
  chunks_[index].stopped_at = versions_.version();
}

bool RetainedWeights::VisitBest(int part, VersionStore::Visitor visit) const {
  for (size_t index = 0; index < chunks_.size(); ++index) {
    const ShardPlan::Chunk& planned = plan_.chunks[index];
    if (planned.part != part) continue;
    const Payload& best = planned.range.empty() ? chunks_[index].constant : chunks_[index].best;
    if (best.empty()) return false;
    visit(planned.id, best);
  }
  return true;
}

bool RetainedWeights::IsStopped(ChunkId chunk, Version version) const {
  if (!plan_.parts_end_alone) return false;
  const std::optional<Version> stopped_at = chunks_[*plan_.IndexOf(chunk)].stopped_at;
  return stopped_at && *stopped_at < version;
}

}  // namespace tally
