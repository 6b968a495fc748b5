#include "worker/row_fetcher.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/numbers/batch_rows.h"

namespace tally {

RowFetcher::RowFetcher(Outbox& out, const Workload& workload, const Loader& loader)
    : out_(out),
      workload_(workload),
      loader_(loader),
      fetches_ahead_(workload.plan.layout.has_embeddings() && workload.row_requests == nullptr) {
  if (workload.row_requests != nullptr) AwaitRequest();
}

void RowFetcher::Advance(absl::Span<const SliceKey> upcoming, Step oldest, RowLinks& links) {
  for (const auto& request : std::exchange(requests_, {})) {
    const auto answer = [all = workload_.row_requests, request](std::optional<RowSet> rows) {
      all->Answer(*request, std::move(rows));
    };
    // A slice of a later step has begun before a rollback.
    request->version > oldest
        ? answer(std::nullopt)
        : links.Pull(request->version, request->training, std::move(request->keys), answer);
  }
  if (!fetches_ahead_) return;
  std::erase_if(slices_,
                [&](const auto& slice) { return std::ranges::count(upcoming, slice.first) == 0; });
  for (const SliceKey key : upcoming) {
    if (key.step > oldest + 1 || slices_.contains(key)) continue;
    if (const std::shared_ptr<const Batch> batch = loader_.Get(key)) FetchAhead(key, *batch, links);
  }
}

void RowFetcher::FetchAhead(SliceKey key, const Batch& batch, RowLinks& links) {
  const std::weak_ptr wanted = slices_[key] = std::make_shared<Slice>();
  links.Pull(key.step, key.purpose == SliceKey::Purpose::kTrain, KeysOf(batch),
             [this, key, wanted](std::optional<RowSet> rows) {
               const std::shared_ptr<Slice> slice = wanted.lock();
               if (slice == nullptr) return;
               if (rows) {
                 slice->rows = std::make_shared<const RowSet>(*std::move(rows));
               } else {
                 slices_.erase(key);
               }
             });
}

std::shared_ptr<const RowSet> RowFetcher::Get(SliceKey key) const {
  const auto found = slices_.find(key);
  return found == slices_.end() ? nullptr : found->second->rows;
}

void RowFetcher::AwaitRequest() {
  out_.Start(
      {TaskKind::kCompute, "await a lookup"},
      [all = workload_.row_requests] { return all->Await(); },
      [this](std::shared_ptr<RowRequests::Request> request) {
        if (request == nullptr) return;
        requests_.push_back(std::move(request));
        AwaitRequest();
      });
}

}  // namespace tally
