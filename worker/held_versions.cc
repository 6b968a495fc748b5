#include "worker/held_versions.h"

#include <algorithm>
#include <iterator>

#include "absl/status/statusor.h"
#include "common/protocol/narrow.h"

namespace tally {

void HeldVersions::OnChunk(WeightsId id, ChunkId chunk, Payload data) {
  std::shared_ptr<Held>& held = held_[id];
  if (held == nullptr) {
    held = std::make_shared<Held>();
    for (const Workload::Part& part : workload_.parts)
      held->parts.push_back({.chunks = std::vector<Payload>(part.layout.num_chunks())});
  }
  const Layout& layout = workload_.plan.layout;
  const int part = layout.chunk(chunk).part;
  const ChunkId own = chunk - layout.parts()[part].chunks.lo;
  if (data.empty()) {
    held->parts[part].stopped = true;
  } else if (workload_.narrow || workload_.parts[part].pauses()) {
    Unpack(held, part, own, std::move(data));
  } else {
    held->parts[part].chunks[own.value()] = std::move(data);
  }
}

void HeldVersions::OnWhole(WeightsId id) {
  const std::shared_ptr<Held>& held = held_.at(id);
  held->whole = true;
  for (int part = 0; part < std::ssize(workload_.parts); ++part) {
    if (held->parts[part].stopped) stopped_.insert(part);
    LoadIfComplete(held, part);
  }
}

std::set<WeightsId> HeldVersions::Keep(std::set<WeightsId> wanted) {
  std::erase_if(held_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  std::erase_if(wanted, [&](WeightsId id) { return IsWhole(id); });
  return wanted;
}

void HeldVersions::RollBack() {
  held_.clear();
  stopped_.clear();
}

bool HeldVersions::IsWhole(WeightsId id) const {
  const auto found = held_.find(id);
  return found != held_.end() && found->second->whole;
}

int HeldVersions::LoadedPasses(int part, WeightsId id) const {
  const auto found = held_.find(id);
  return found == held_.end() ? 0 : found->second->parts[part].passes;
}

std::shared_ptr<const Weights> HeldVersions::Use(int part, WeightsId id) {
  const std::shared_ptr<Held>& held = held_.at(id);
  std::shared_ptr<const Weights>& weights = held->parts[part].weights;
  if (weights != nullptr) return weights;
  for (const auto& [other, older] : held_) {
    if (other.version < id.version) older->parts[part].weights.reset();
  }
  return weights = workload_.parts[part].compiled.banded->View(held->parts[part].flat);
}

bool HeldVersions::IsFilling(WeightsId id, const Weights& weights) const {
  const auto found = held_.find(id);
  return found != held_.end() && found->second->parts[0].weights.get() == &weights;
}

void HeldVersions::Unpack(const std::shared_ptr<Held>& held, int part, ChunkId chunk,
                          Payload data) {
  const Workload::Part& model = workload_.parts[part];
  HeldPart& own = held->parts[part];
  if (own.flat == nullptr) own.flat = model.vectors.Acquire();
  ++own.unpacking;
  ++loading_;
  out_.Start(
      {TaskKind::kCompute, "load weights"},
      [&layout = model.layout, narrow = workload_.narrow, flat = own.flat, chunk,
       data = std::move(data)] {
        const Range range = layout.chunk(chunk).range;
        narrow ? WidenWeights(layout, chunk, data, &flat[range.lo])
               : CopyFloats(data, &flat[range.lo]);
        return Share(flat, range.lo, range.size());
      },
      [this, &model, &own, held, part, chunk](Payload unpacked) {
        --loading_;
        --own.unpacking;
        own.chunks[chunk.value()] = std::move(unpacked);
        if (!model.pauses()) return LoadIfComplete(held, part);
        own.passes = model.BandsWithin(std::ranges::find_if(own.chunks, &Payload::empty) -
                                       own.chunks.begin());
      });
}

void HeldVersions::LoadIfComplete(const std::shared_ptr<Held>& held, int part) {
  const Workload::Part& model = workload_.parts[part];
  HeldPart& own = held->parts[part];
  if (model.pauses() || !held->whole || own.unpacking > 0) return;
  std::vector<Payload> chunks = std::exchange(own.chunks, {});
  own.flat.reset();
  if (own.stopped || stopped_.contains(part)) return;
  ++loading_;
  out_.Start(
      {TaskKind::kCompute, "load weights"},
      [&memory = *model.compiled.memory, chunks = std::move(chunks)]() mutable {
        return memory.Load(std::move(chunks));
      },
      [this, &own, held](absl::StatusOr<std::unique_ptr<Weights>> weights) {
        --loading_;
        if (!weights.ok()) return on_error_(weights.status());
        own.weights = *std::move(weights);
        own.passes = 1;
      });
}

}  // namespace tally
