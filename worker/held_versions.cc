#include "worker/held_versions.h"

#include <algorithm>
#include <iterator>

#include "absl/status/statusor.h"
#include "common/protocol/narrow.h"

namespace tally {

void HeldVersions::OnChunk(Version version, ChunkId chunk, Payload data) {
  std::shared_ptr<Held>& held = held_[version];
  if (held == nullptr) {
    held = std::make_shared<Held>();
    held->parts.resize(workload_.parts.size());
    held->chunks.resize(workload_.layout.num_chunks());
  }
  if (workload_.in_bands()) return Copy(held, chunk, std::move(data));
  held->chunks[chunk.value()] = std::move(data);
}

void HeldVersions::OnWhole(Version version) {
  const std::shared_ptr<Held>& held = held_.at(version);
  held->whole = true;
  if (workload_.in_bands()) return;
  std::vector<Payload> chunks = std::exchange(held->chunks, {});
  for (int part = 0; part < std::ssize(workload_.parts); ++part) {
    const Range range = workload_.layout.parts()[part].chunks;
    std::vector<Payload> own(std::make_move_iterator(chunks.begin() + range.lo),
                             std::make_move_iterator(chunks.begin() + range.hi));
    if (std::ranges::any_of(own, &Payload::empty)) stopped_.insert(part);
    if (!stopped_.contains(part)) Load(held, part, std::move(own));
  }
}

std::set<Version> HeldVersions::Keep(std::set<Version> wanted) {
  std::erase_if(held_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  std::erase_if(wanted, [&](Version version) { return IsWhole(version); });
  return wanted;
}

void HeldVersions::RollBack() {
  held_.clear();
  stopped_.clear();
}

bool HeldVersions::IsWhole(Version version) const {
  const auto found = held_.find(version);
  return found != held_.end() && found->second->whole;
}

int HeldVersions::LoadedBands(int part, Version version) const {
  const auto found = held_.find(version);
  return found == held_.end() ? 0 : found->second->parts[part].bands;
}

std::shared_ptr<const Weights> HeldVersions::Use(int part, Version version) {
  const std::shared_ptr<Held>& held = held_.at(version);
  std::shared_ptr<const Weights>& weights = held->parts[part].weights;
  if (weights != nullptr) return weights;
  for (const auto& [other, older] : held_) {
    if (other < version) older->parts[part].weights.reset();
  }
  return weights = workload_.parts[part].compiled.banded->View(held->flat);
}

bool HeldVersions::IsFilling(Version version, const Weights& weights) const {
  const auto found = held_.find(version);
  return found != held_.end() && found->second->parts[0].weights.get() == &weights;
}

void HeldVersions::Copy(const std::shared_ptr<Held>& held, ChunkId chunk, Payload data) {
  const Workload::Part& part = workload_.parts[0];
  if (held->flat == nullptr) {
    held->flat = part.vectors.Acquire();
    held->copied.resize(part.layout.num_chunks());
  }
  ++loading_;
  out_.Start(
      {TaskKind::kCompute, "load weights"},
      [&part, narrow = workload_.narrow, flat = held->flat, chunk, data = std::move(data)] {
        float* place = &flat[part.layout.chunk(chunk).range.lo];
        narrow ? WidenWeights(part.layout, chunk, data, place) : CopyFloats(data, place);
        return chunk;
      },
      [this, &part, held](ChunkId copied) {
        --loading_;
        held->copied[copied.value()] = true;
        held->parts[0].bands =
            part.BandsWithin(std::ranges::find(held->copied, false) - held->copied.begin());
      });
}

void HeldVersions::Load(const std::shared_ptr<Held>& held, int part, std::vector<Payload> chunks) {
  ++loading_;
  out_.Start(
      {TaskKind::kCompute, "load weights"},
      [&own = workload_.parts[part], narrow = workload_.narrow,
       chunks = std::move(chunks)]() mutable {
        return own.compiled.memory->Load(narrow ? own.Widened(chunks) : std::move(chunks));
      },
      [this, held, part](absl::StatusOr<std::unique_ptr<Weights>> weights) {
        --loading_;
        if (!weights.ok()) return on_error_(weights.status());
        held->parts[part] = {*std::move(weights), 1};
      });
}

}  // namespace tally
