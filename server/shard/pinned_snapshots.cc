#include "server/shard/pinned_snapshots.h"

#include <algorithm>
#include <vector>

#include "common/base/errors.h"
#include "common/protocol/wire.h"

namespace tally {

absl::Status PinnedSnapshots::Pin(const proto::Release& release, ShardState& state) {
  const Version version(release.pin());
  Pinned& pinned = *(pinned_[release.snapshot()] = std::make_shared<Pinned>(&state, version));
  const auto pin = [&](ChunkId chunk, const Payload& data) { pinned.weights[chunk] = data; };
  const auto pin_best = [&](int part) { return state.retained().VisitBest(part, pin); };
  const auto pin_ema = [&](ChunkId chunk, const Payload& data) { pinned.ema[chunk] = data; };
  if (version <= state.version() && state.versions().VisitExact(version, pin) &&
      std::ranges::all_of(release.from_best(), pin_best) &&
      (!release.with_ema() || state.VisitAverage(version, /*as_served=*/false, pin_ema))) {
    return absl::OkStatus();
  }
  pinned_.erase(release.snapshot());
  return Malformed(absl::StrCat("version ", version, " is not here to pin"));
}

std::optional<Version> PinnedSnapshots::limit() const {
  if (pinned_.empty()) return std::nullopt;
  const Pinned& oldest = *pinned_.begin()->second;
  return oldest.state->rows() == nullptr ? std::nullopt : std::optional(oldest.version + 1);
}

absl::Status PinnedSnapshots::OnFetch(const proto::Fetch& fetch) {
  const auto found = pinned_.find(fetch.snapshot());
  if (found == pinned_.end()) return Malformed("that snapshot is not pinned");
  const Handle pinned = found->second;
  if (!fetch.row_counts() && fetch.pages().empty()) return FetchChunks(pinned, fetch);
  if (pinned->state->rows() == nullptr) return Malformed("the snapshot has no rows");
  if (fetch.row_counts()) FetchRowCounts(pinned, fetch.request());
  for (const proto::RowPage& page : fetch.pages())
    RETURN_IF_ERROR(FetchPage(pinned, fetch.request(), page));
  return absl::OkStatus();
}

absl::Status PinnedSnapshots::FetchChunks(const Handle& pinned, const proto::Fetch& fetch) {
  std::vector<ChunkState> chunks;
  const auto& held = fetch.ema() ? pinned->ema : pinned->weights;
  for (const int64_t id : fetch.chunks()) {
    const auto chunk = held.find(ChunkId(id));
    if (chunk == held.end()) return Malformed("the snapshot has no such chunk");
    chunks.push_back({chunk->first, chunk->second});
  }
  ++tasks_;
  out_.Start(
      {TaskKind::kCompute, "fetch"},
      [&state = *pinned->state, chunks = std::move(chunks)]() mutable {
        return state.Export(std::move(chunks));
      },
      [this, request = fetch.request(),
       wanted = std::weak_ptr(pinned)](const absl::StatusOr<std::vector<ChunkState>>& exported) {
        --tasks_;
        if (wanted.expired()) return;
        if (!exported.ok()) return on_failure_(exported.status());
        for (const ChunkState& chunk : *exported)
          Answer(request, chunk.weights).set_chunk(chunk.id.value());
      });
  return absl::OkStatus();
}

absl::Status PinnedSnapshots::FetchPage(const Handle& pinned, int64_t request,
                                        const proto::RowPage& page) {
  const std::vector<EmbeddingTable>& tables = pinned->state->plan().layout.embeddings();
  if (!Range{0, std::ssize(tables)}.Contains(page.table()) ||
      !tables[page.table()].Has(page.first()))
    return Malformed("there is no such page");
  pinned->state->rows()->Read(
      pinned->version,
      [version = pinned->version, page](ShardRows::Stores stores) {
        return stores[page.table()].ReadPage(
            version, {page.table(), page.first(), page.last(), page.keys()});
      },
      [this, request, number = page.number(),
       wanted = std::weak_ptr(pinned)](std::optional<Payload> data) {
        if (data && !wanted.expired()) Answer(request, *std::move(data)).set_page(number);
      });
  return absl::OkStatus();
}

void PinnedSnapshots::FetchRowCounts(const Handle& pinned, int64_t request) {
  pinned->state->rows()->Read(
      pinned->version,
      [version = pinned->version](ShardRows::Stores stores) {
        std::vector<int64_t> counts;
        for (const EmbeddingStore& store : stores) {
          for (int bucket = 0; bucket < EmbeddingTable::kBuckets; ++bucket)
            counts.push_back(store.CountRows(version, bucket));
        }
        return counts;
      },
      [this, request, wanted = std::weak_ptr(pinned)](std::optional<std::vector<int64_t>> counts) {
        if (counts && !wanted.expired())
          Answer(request).mutable_row_counts()->Add(counts->begin(), counts->end());
      });
}

proto::Fetched& PinnedSnapshots::Answer(int64_t request, Payload data) {
  proto::Fetched& fetched = *coordinator_.Send(std::move(data)).mutable_fetched();
  fetched.set_request(request);
  return fetched;
}

}  // namespace tally
