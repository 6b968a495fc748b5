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

std::shared_ptr<const Batch> Loader::Get(SliceKey key) const {
  const auto found = batches_.find(key);
  return found == batches_.end() ? nullptr : found->second;
}

void Loader::StartLoading(SliceKey key) {
  ++loading_;
  batches_[key] = nullptr;
  const auto spare = std::ranges::find(all_, 1, &std::shared_ptr<Batch>::use_count);
  std::shared_ptr<Batch> batch =
      spare == all_.end() ? all_.emplace_back(std::make_shared<Batch>()) : *spare;
  out_.Start(
      {TaskKind::kLoad, "load data"},
      [&workload = workload_, key, batch = std::move(batch)]() mutable {
        absl::Status status = workload.load(key, *batch);
        return std::pair(std::move(status), std::move(batch));
      },
      [this, key](std::pair<absl::Status, std::shared_ptr<Batch>> loaded) {
        --loading_;
        if (!loaded.first.ok()) return on_error_(loaded.first);
        if (const auto found = batches_.find(key); found != batches_.end()) {
          found->second = std::move(loaded.second);
        }
      });
}

}  // namespace tally
