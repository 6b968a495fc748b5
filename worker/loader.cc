#include "worker/loader.h"

#include <algorithm>
#include <utility>

namespace tally {

void Loader::Prepare(absl::Span<const SliceKey> upcoming) {
  // Refilling only when half is used up wakes a loader thread once for several slices.
  const auto is_known = [&](SliceKey key) { return batches_.contains(key); };
  if (std::ranges::all_of(upcoming.subspan(0, depth() / 2), is_known)) return;

  std::erase_if(batches_, [&](const auto& entry) {
    return !std::ranges::binary_search(upcoming, entry.first);
  });
  for (const SliceKey key : upcoming) {
    if (!is_known(key)) StartLoading(key);
  }
}

std::unique_ptr<Batch> Loader::Take(SliceKey key) {
  const auto found = batches_.find(key);
  if (found == batches_.end() || found->second == nullptr) return nullptr;
  return std::move(batches_.extract(found).mapped());
}

void Loader::StartLoading(SliceKey key) {
  ++loading_;
  batches_[key] = nullptr;
  if (spare_.empty()) spare_.push_back(std::make_unique<Batch>());
  std::unique_ptr<Batch> batch = std::move(spare_.back());
  spare_.pop_back();
  out_.Start(
      TaskKind::kLoad,
      [&workload = workload_, key, batch = std::move(batch)]() mutable {
        absl::Status status = workload.Load(key, *batch);
        return std::pair(std::move(status), std::move(batch));
      },
      [this, key](std::pair<absl::Status, std::unique_ptr<Batch>> loaded) {
        --loading_;
        if (!loaded.first.ok()) return on_error_(loaded.first);
        if (const auto found = batches_.find(key); found != batches_.end()) {
          found->second = std::move(loaded.second);
        }
      });
}

}  // namespace tally
