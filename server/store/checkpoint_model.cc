#include "server/store/checkpoint_model.h"

#include <optional>
#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "common/numbers/safetensors_encoder.h"
#include "common/protocol/plan.h"
#include "server/store/row_files.h"

namespace tally {
namespace {

// Reads a checkpoint's embedding tables, and holds only one bucket at a time.
class BucketReader {
 public:
  BucketReader(const CheckpointFiles& files, const proto::Manifest& manifest,
               std::vector<EmbeddingStore> stores)
      : files_(files), manifest_(manifest), stores_(std::move(stores)) {}

  absl::StatusOr<std::vector<int64_t>> CountRows() {
    std::vector<int64_t> counts;
    for (int table = 0; table < std::ssize(stores_); ++table) {
      for (int bucket = 0; bucket < EmbeddingTable::kBuckets; ++bucket) {
        RETURN_IF_ERROR(Hold(table, bucket));
        counts.push_back(stores_[table].CountRows(version(), bucket));
      }
    }
    return counts;
  }

  absl::StatusOr<Payload> Read(const SafetensorsEncoder::Page& page) {
    const EmbeddingStore& store = stores_[page.table];
    RETURN_IF_ERROR(Hold(page.table, store.table().BucketOf(page.first)));
    return store.ReadPage(version(), page);
  }

 private:
  Version version() const { return Version(manifest_.id().version()); }

  absl::Status Hold(int table, int bucket) {
    if (held_ == std::pair(table, bucket)) return absl::OkStatus();
    if (held_) stores_[held_->first].Clear(held_->second);
    held_ = {table, bucket};
    return LoadBucket(files_, manifest_.rows(), table, bucket, stores_[table]);
  }

  const CheckpointFiles& files_;
  const proto::Manifest& manifest_;
  std::vector<EmbeddingStore> stores_;
  std::optional<std::pair<int, int>> held_;
};

}  // namespace

absl::Status ReadModel(const CheckpointFiles& files, const proto::Manifest& manifest, int part,
                       absl::FunctionRef<absl::Status(const Payload&)> write, bool ema) {
  if (ema && !JobsOf(manifest.plan())[part]->has_ema())
    return InputError("this run keeps no averaged weights; train it with 'ema'");
  ASSIGN_OR_RETURN(const Plan plan, Plan::Resolve(manifest.plan()));
  const Layout& layout = plan.layout;
  std::vector<EmbeddingStore> stores;
  if (layout.has_embeddings()) {
    ASSIGN_OR_RETURN(const OptimizerSettings settings, OptimizerSettings::Of(plan));
    ASSIGN_OR_RETURN(stores,
                     EmbeddingStore::ForTables(layout, settings, Version(manifest.id().version())));
  }
  BucketReader buckets(files, manifest, std::move(stores));
  ASSIGN_OR_RETURN(const std::vector<int64_t> row_counts, buckets.CountRows());
  const SafetensorsEncoder encoder(layout.PartAlone(part), row_counts);
  for (int piece = 0; piece < encoder.num_pieces(); ++piece) {
    std::vector<Payload> weights;
    for (const ChunkId id : encoder.ChunksOf(piece)) {
      const auto index = static_cast<int>(layout.parts()[part].chunks.lo + id.value());
      ASSIGN_OR_RETURN(ChunkState chunk, files.ReadChunk(manifest.id(), manifest.chunks(index)));
      const std::vector<Floats>& moments = chunk.optimizer.moments;
      weights.push_back(ema && !moments.empty()
                            ? Share(moments.back(), 0, manifest.chunks(index).floats())
                            : std::move(chunk.weights));
    }
    for (const SafetensorsEncoder::Page& page : encoder.PagesOf(piece)) {
      ASSIGN_OR_RETURN(weights.emplace_back(), buckets.Read(page));
    }
    RETURN_IF_ERROR(write(encoder.Encode(piece, weights)));
  }
  return absl::OkStatus();
}

}  // namespace tally
