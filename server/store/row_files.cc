#include "server/store/row_files.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "common/base/errors.h"
#include "common/protocol/plan.h"

namespace tally {
namespace {

using Kind = EmbeddingStore::Kind;
using Segment = proto::RowFile::Segment;

constexpr size_t kBytesAtOnce = 4 << 20;
// Each file has its segments in every manifest, and costs a resume a read for each bucket.
constexpr int kMostFiles = 50;
constexpr Version kBeforeAll(-1);

class RowFileWriter {
 public:
  RowFileWriter(const CheckpointFiles& files, const proto::CheckpointId& id, int shard)
      : disk_(files.disk()),
        path_(files.RowsPath(id, shard)),
        status_(disk_.MakeFolder(files.folder())) {
    *file_.mutable_checkpoint() = id;
    file_.set_shard(shard);
    disk_.DiscardDraft(path_);
  }
  RowFileWriter(const RowFileWriter&) = delete;
  RowFileWriter& operator=(const RowFileWriter&) = delete;
  ~RowFileWriter() { disk_.DiscardDraft(path_); }

  void Add(int table, int bucket, const EmbeddingStore& store, Version since) {
    Segment segment;
    segment.set_table(table);
    segment.set_bucket(bucket);
    segment.set_offset(offset_);
    absl::crc32c_t crc{0};
    const auto write = [&](Kind kind) {
      int64_t records = 0;
      store.VisitRecords(bucket, kind, since, [&](std::string_view record) {
        ++records;
        offset_ += std::ssize(record);
        crc = absl::ExtendCrc32c(crc, record);
        unwritten_.append(record);
        if (unwritten_.size() >= kBytesAtOnce) Flush();
      });
      return records;
    };
    segment.set_rows(write(Kind::kRow));
    segment.set_counts(write(Kind::kCount));
    segment.set_crc32c(static_cast<uint32_t>(crc));
    if (offset_ > segment.offset()) *file_.add_segments() = std::move(segment);
  }

  // Without any record, there is no file to add.
  absl::Status PublishInto(proto::StoredRows& rows) {
    if (file_.segments().empty()) return absl::OkStatus();
    Flush();
    RETURN_IF_ERROR(status_);
    *rows.add_files() = std::move(file_);
    return disk_.PublishDraft(path_);
  }

 private:
  void Flush() {
    if (status_.ok()) status_ = disk_.AppendToDraft(path_, Payload(std::move(unwritten_)));
    unwritten_.clear();
  }

  FileSystem& disk_;
  const Path path_;
  absl::Status status_;
  proto::RowFile file_;
  std::string unwritten_;
  int64_t offset_ = 0;
};

bool IsWorthBuildingOn(const CheckpointFiles& files, const proto::StoredRows& earlier,
                       absl::Span<const EmbeddingStore> stores) {
  int64_t surplus = 0;
  for (const EmbeddingStore& store : stores) {
    const proto::EmbeddingStatus status = store.Describe();
    surplus -= 2 * (status.rows() + status.counted_ids());
  }
  for (const proto::RowFile& file : earlier.files()) {
    const int64_t size =
        files.disk().Size(files.RowsPath(file.checkpoint(), file.shard())).value_or(0);
    for (const Segment& segment : file.segments()) {
      if (segment.offset() >= size || !Range{0, size}.Contains(segment.rows()) ||
          !Range{0, size}.Contains(segment.counts())) {
        return false;
      }
      surplus += segment.rows() + segment.counts();
    }
  }
  return surplus <= 0 && earlier.files_size() < kMostFiles;
}

absl::Status LoadSegment(FileSystem& disk, const Path& path, const Segment& segment,
                         EmbeddingStore& store) {
  const auto damaged = [&] { return absl::DataLossError(path.string() + " is damaged"); };
  ASSIGN_OR_RETURN(const int64_t size, disk.Size(path));
  int64_t offset = segment.offset();
  if (!Range{0, size}.Contains(offset)) return damaged();
  absl::crc32c_t crc{0};
  std::vector<char> block;
  for (auto [kind, left] :
       {std::pair(Kind::kRow, segment.rows()), {Kind::kCount, segment.counts()}}) {
    const auto each = static_cast<int64_t>(store.RecordBytes(kind));
    while (left > 0) {
      const int64_t records = std::min(left, CeilDiv(kBytesAtOnce, each));
      block.resize(records * each);
      RETURN_IF_ERROR(disk.Read(path, offset, absl::MakeSpan(block)));
      crc = absl::ExtendCrc32c(crc, {block.data(), block.size()});
      for (int64_t i = 0; i < records; ++i) {
        const auto& record = *reinterpret_cast<const Record*>(&block[i * each]);
        if (!store.Restore(segment.bucket(), kind, record)) return damaged();
      }
      offset += records * each;
      left -= records;
    }
  }
  return static_cast<uint32_t>(crc) == segment.crc32c() ? absl::OkStatus() : damaged();
}

}  // namespace

proto::StoredRows ShareOf(const proto::StoredRows& rows, const Layout& layout, int shard,
                          int servers) {
  proto::StoredRows share;
  *share.mutable_updates() = rows.updates();
  for (const proto::RowFile& file : rows.files()) {
    proto::RowFile own;
    for (const Segment& segment : file.segments()) {
      if (layout.embeddings()[segment.table()].OwnerOf(segment.bucket(), servers) == shard)
        *own.add_segments() = segment;
    }
    if (own.segments().empty()) continue;
    *own.mutable_checkpoint() = file.checkpoint();
    own.set_shard(file.shard());
    *share.add_files() = std::move(own);
  }
  return share;
}

absl::StatusOr<proto::StoredRows> SaveRows(const CheckpointFiles& files,
                                           const proto::CheckpointId& id, int shard,
                                           absl::Span<const EmbeddingStore> stores,
                                           std::optional<EarlierRows> earlier) {
  if (!earlier || !IsWorthBuildingOn(files, earlier->rows, stores)) earlier = {kBeforeAll};
  RowFileWriter writer(files, id, shard);
  for (int table = 0; table < std::ssize(stores); ++table) {
    for (int bucket = 0; bucket < EmbeddingTable::kBuckets; ++bucket)
      writer.Add(table, bucket, stores[table], earlier->version);
  }
  RETURN_IF_ERROR(writer.PublishInto(earlier->rows));
  return std::move(earlier->rows);
}

absl::Status LoadBucket(const CheckpointFiles& files, const proto::StoredRows& rows, int table,
                        int bucket, EmbeddingStore& store) {
  const auto place_of = [](const Segment& each) { return std::pair(each.table(), each.bucket()); };
  for (const proto::RowFile& file : rows.files()) {
    for (const Segment& segment :
         std::ranges::equal_range(file.segments(), std::pair(table, bucket), {}, place_of)) {
      RETURN_IF_ERROR(LoadSegment(files.disk(), files.RowsPath(file.checkpoint(), file.shard()),
                                  segment, store));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::StoredRows> CopyRows(const CheckpointFiles& from,
                                           const proto::Manifest& manifest,
                                           const CheckpointFiles& to, const proto::CheckpointId& id,
                                           bool& is_readable) {
  ASSIGN_OR_RETURN(const Plan plan, Plan::Resolve(manifest.plan()));
  ASSIGN_OR_RETURN(const OptimizerSettings settings, OptimizerSettings::Of(plan));
  ASSIGN_OR_RETURN(std::vector<EmbeddingStore> stores,
                   EmbeddingStore::ForTables(plan.layout, settings, Version(id.version())));
  RowFileWriter writer(to, id, 0);
  for (int table = 0; table < std::ssize(stores); ++table) {
    for (int bucket = 0; bucket < EmbeddingTable::kBuckets; ++bucket) {
      const absl::Status loaded = LoadBucket(from, manifest.rows(), table, bucket, stores[table]);
      is_readable = loaded.ok();
      RETURN_IF_ERROR(loaded);
      writer.Add(table, bucket, stores[table], kBeforeAll);
      stores[table].Clear(bucket);
    }
  }
  proto::StoredRows rows;
  *rows.mutable_updates() = manifest.rows().updates();
  RETURN_IF_ERROR(writer.PublishInto(rows));
  return rows;
}

}  // namespace tally
