#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/numbers/layout.h"
#include "common/numbers/rows.h"
#include "common/numbers/safetensors_encoder.h"
#include "proto/status.pb.h"
#include "server/embeddings/record_map.h"
#include "server/optimizer/optimizer_settings.h"
#include "server/optimizer/row_rule.h"

namespace tally {

// The rows that one server has of one embedding table, with their optimizer's state.
//
// A step changes rows in place, and keeps their old values aside. So the version before the newest
// can be read too, as a worker needs it to finish a step that another has pushed to only some
// servers. Whether a key has expired follows from its stamp alone, and not from when its memory is
// freed.
//
// Reads may run side by side, and so may updates of different buckets; but not both.
class EmbeddingStore {
 public:
  struct Updated {
    KeyedRows before;  // The rows that were there, as they were.
    int64_t touched = 0;
    bool is_finite = true;
  };
  enum class Kind : uint8_t { kRow, kCount };

  // For each of the layout's tables, which they refer to.
  static absl::StatusOr<std::vector<EmbeddingStore>> ForTables(const Layout& layout,
                                                               const OptimizerSettings& settings,
                                                               Version version);
  EmbeddingStore(const EmbeddingTable& table, int64_t state_floats, Version version);

  const EmbeddingTable& table() const { return *table_; }
  // Its figures, without its name.
  proto::EmbeddingStatus Describe() const;

  // Reads, of the newest version or the one before.

  // In training, a key without a row gives its first row; and otherwise zeros.
  void Read(Version version, bool training, absl::Span<const Key> keys, float* rows) const;
  // As the model's file has it.
  Payload ReadPage(Version version, const SafetensorsEncoder::Page& page) const;
  int64_t CountRows(Version version, int bucket) const;

  // A step.

  Updated Update(const KeyedRows& gradient, const RowRule& rule);
  // Frees what has long expired in some of these buckets. Each has its turn now and then.
  void Expire(Range buckets);
  // Takes the results of all the step's updates, and makes its version the newest.
  void FinishStep(std::vector<Updated> updates);

  // For checkpoints, and for the first rows of a bounded table.

  size_t RecordBytes(Kind kind) const { return buckets_[0].of(kind).record_bytes(); }
  // Of the keys that a step after version `since` has had.
  void VisitRecords(int bucket, Kind kind, Version since,
                    absl::FunctionRef<void(std::string_view)> visit) const;
  // Replaces any earlier record of its key. False if it cannot be of this bucket and version.
  bool Restore(int bucket, Kind kind, const Record& record);
  void AddFirstRows(Range keys, const float* rows);
  void Clear(int bucket);

 private:
  struct Bucket {
    RecordMap rows;
    RecordMap counts{0};  // Of the keys that have no row yet.

    const RecordMap& of(Kind kind) const { return kind == Kind::kRow ? rows : counts; }
  };

  bool IsLive(const Record* record, Version version) const;
  // Null if the record's key had no row at that version.
  const float* RowAt(Version version, const Record* record) const;
  // Calls `visit` with each key's place and record, which may be null. It is to use so many floats.
  template <typename Visit>
  void ForEachKey(absl::Span<const Key> keys, int64_t floats, const Visit& visit) const;
  // Counts the key's occurrences in this step, and returns whether they earn it a row.
  bool Admit(Bucket& bucket, Key key, int64_t occurrences) const;

  const EmbeddingTable* table_;
  int64_t state_floats_;
  Version version_;
  std::vector<Bucket> buckets_;
  std::vector<Updated> last_step_;
};

}  // namespace tally
