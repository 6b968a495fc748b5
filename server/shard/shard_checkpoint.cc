#include "server/shard/shard_checkpoint.h"

#include <optional>
#include <utility>

#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/protocol/wire.h"
#include "server/store/row_files.h"

namespace tally {
namespace {

absl::Status Write(const CheckpointFiles& files, const proto::Release& release, ShardState& state,
                   std::vector<ChunkState> chunks, proto::Saved& saved) {
  const int shard = state.plan().shard;
  if (!chunks.empty()) {
    ASSIGN_OR_RETURN(chunks, state.Export(std::move(chunks)));
    ASSIGN_OR_RETURN(const auto stored, files.WritePiece(release.save(), shard, chunks));
    saved.mutable_chunks()->Add(stored.begin(), stored.end());
  }
  if (state.rows() == nullptr) return absl::OkStatus();
  std::optional<EarlierRows> earlier;
  if (release.has_rows_since()) earlier = {Version(release.rows_since()), release.rows()};
  ASSIGN_OR_RETURN(*saved.mutable_rows(), SaveRows(files, release.save(), shard,
                                                   state.rows()->stores(), std::move(earlier)));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ChunkState>> LoadShard(const CheckpointFiles& files,
                                                  const proto::Setup& setup, int shard,
                                                  absl::Span<EmbeddingStore> stores, int64_t cap) {
  std::vector<ChunkState> chunks;
  for (const proto::StoredChunk& stored : setup.chunks()) {
    ASSIGN_OR_RETURN(chunks.emplace_back(), files.ReadChunk(setup.checkpoint(), stored));
  }
  int64_t room = cap;
  for (int table = 0; table < std::ssize(stores); ++table) {
    for (int bucket = 0; bucket < EmbeddingTable::kBuckets; ++bucket) {
      RETURN_IF_ERROR(LoadBucket(files, setup.rows(), table, bucket, stores[table]));
      if (stores[table].Describe().bytes() > room)
        return absl::ResourceExhaustedError(TablesAreFull(shard, cap));
    }
    room -= stores[table].Describe().bytes();
  }
  return chunks;
}

proto::Saved SaveShard(const CheckpointFiles& files, const proto::Release& release,
                       ShardState& state, std::vector<ChunkState> chunks) {
  proto::Saved saved;
  saved.set_number(release.save().number());
  saved.set_error(Printable(Write(files, release, state, std::move(chunks), saved).message()));
  return saved;
}

}  // namespace tally
