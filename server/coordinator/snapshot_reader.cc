#include "server/coordinator/snapshot_reader.h"

#include <algorithm>
#include <utility>

#include "common/protocol/wire.h"

namespace tally {

void SnapshotReader::Read(int64_t snapshot, int part, std::vector<ChunkId> chunks, Done done,
                          bool ema) {
  for (ChunkId& chunk : chunks) chunk = chunk + layout_.parts()[part].chunks.lo;
  shards_.Fetch(snapshot, ++last_request_, chunks, ema);
  std::vector<Payload> data(chunks.size());
  requests_[last_request_] = {snapshot, std::move(chunks), std::move(data), std::move(done)};
}

absl::Status SnapshotReader::OnFetched(const proto::Fetched& fetched, Payload data) {
  const ChunkId chunk(fetched.chunk());
  if (!layout_.Fits(chunk, data.size())) return Malformed("a chunk does not fit the layout");
  const auto found = requests_.find(fetched.request());
  if (found == requests_.end()) return absl::OkStatus();
  Request& request = found->second;
  const auto place = std::ranges::find(request.chunks, chunk);
  if (place == request.chunks.end()) return Malformed("that chunk was not asked for");
  request.data[place - request.chunks.begin()] = std::move(data);
  if (std::ranges::any_of(request.data, &Payload::empty)) return absl::OkStatus();

  Request whole = std::move(request);
  requests_.erase(found);
  whole.done(std::move(whole.data));
  return absl::OkStatus();
}

void SnapshotReader::Unpin(int64_t snapshot) {
  std::erase_if(requests_, [&](const auto& entry) { return entry.second.snapshot == snapshot; });
  shards_.Unpin(snapshot);
}

}  // namespace tally
