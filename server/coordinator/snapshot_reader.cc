#include "server/coordinator/snapshot_reader.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"

namespace tally {

void SnapshotReader::Open(int64_t snapshot, int part, std::function<void(Encoder)> done) {
  if (std::ranges::all_of(layout_.embeddings(), &EmbeddingTable::is_bounded))
    return done(std::make_shared<SafetensorsEncoder>(layout_.PartAlone(part)));
  const auto counts = std::make_shared<std::vector<int64_t>>(layout_.embeddings().size() *
                                                             EmbeddingTable::kBuckets);
  Request request{.done =
                      [this, counts, done = std::move(done)](const std::vector<Payload>& /*none*/) {
                        done(std::make_shared<SafetensorsEncoder>(layout_, *counts));
                      },
                  .row_counts = counts};
  request.fetch.set_row_counts(true);
  request.answers.resize(shards_.servers());
  Send(snapshot, std::move(request));
}

void SnapshotReader::Read(int64_t snapshot, int part, const SafetensorsEncoder& encoder, int piece,
                          Done done, bool ema) {
  Request request{.done = std::move(done)};
  proto::Fetch& fetch = request.fetch;
  fetch.set_ema(ema);
  for (const ChunkId chunk : encoder.ChunksOf(piece))
    fetch.add_chunks(chunk.value() + layout_.parts()[part].chunks.lo);
  for (const SafetensorsEncoder::Page& page : encoder.PagesOf(piece)) {
    proto::RowPage& wanted = *fetch.add_pages();
    wanted.set_table(page.table);
    wanted.set_first(page.first);
    wanted.set_last(page.last);
    wanted.set_keys(page.keys);
    wanted.set_number(fetch.pages_size() - 1);
  }
  request.answers.resize(fetch.chunks_size() + fetch.pages_size());
  request.answers.empty() ? request.done({}) : Send(snapshot, std::move(request));
}

void SnapshotReader::Send(int64_t snapshot, Request request) {
  request.fetch.set_snapshot(snapshot);
  request.fetch.set_request(++last_request_);
  shards_.Fetch(request.fetch);
  requests_[last_request_] = std::move(request);
}

absl::StatusOr<size_t> SnapshotReader::PlaceOf(const Request& request, int shard,
                                               const proto::Fetched& fetched, size_t bytes) const {
  const proto::Fetch& fetch = request.fetch;
  if (fetch.row_counts()) {
    const auto is_count = [](int64_t rows) { return Range{0, int64_t{1} << 32}.Contains(rows); };
    if (fetched.row_counts_size() == std::ssize(*request.row_counts) &&
        std::ranges::all_of(fetched.row_counts(), is_count)) {
      return shard;
    }
  } else if (fetched.has_page()) {
    if (Range{0, fetch.pages_size()}.Contains(fetched.page())) return fetched.page();
  } else if (const auto place = std::ranges::find(fetch.chunks(), fetched.chunk());
             place != fetch.chunks().end()) {
    if (layout_.Fits(ChunkId(fetched.chunk()), bytes)) return place - fetch.chunks().begin();
    return Malformed("a chunk does not fit the layout");
  }
  return Malformed("that was not asked for");
}

absl::Status SnapshotReader::OnFetched(int shard, const proto::Fetched& fetched, Payload data) {
  const auto found = requests_.find(fetched.request());
  if (found == requests_.end()) return absl::OkStatus();
  Request& request = found->second;
  ASSIGN_OR_RETURN(const size_t place, PlaceOf(request, shard, fetched, data.size()));
  if (request.answers[place]) return absl::OkStatus();
  request.answers[place] = std::move(data);
  for (int i = 0; request.row_counts && i < fetched.row_counts_size(); ++i)
    (*request.row_counts)[i] += fetched.row_counts(i);
  if (std::ranges::count(request.answers, false, &std::optional<Payload>::has_value) > 0)
    return absl::OkStatus();

  std::vector<Payload> answers;
  answers.reserve(request.answers.size());
  for (std::optional<Payload>& answer : request.answers) answers.push_back(*std::move(answer));
  requests_.extract(found).mapped().done(std::move(answers));
  return absl::OkStatus();
}

void SnapshotReader::Unpin(int64_t snapshot) {
  std::erase_if(requests_,
                [&](const auto& entry) { return entry.second.fetch.snapshot() == snapshot; });
  shards_.Unpin(snapshot);
}

}  // namespace tally
