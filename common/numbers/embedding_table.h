#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "proto/plan.pb.h"

namespace tally {

// Names a row of an embedding table.
using Key = int64_t;

// The first 8 bytes of the text's SHA-256, as a big-endian number.
Key KeyOfText(std::string_view id);

// What an embedding table is, without its rows. Its keys are cut into a fixed number of ranges, the
// *buckets*, which are the unit of ownership and of storage. So any number of servers can resume
// it.
class EmbeddingTable {
 public:
  static constexpr int kBuckets = 64;
  static constexpr int kMaxTables = 256;
  static constexpr int64_t kMaxFeatures = int64_t{1} << 16;
  static constexpr int64_t kMaxCount = (int64_t{1} << 23) - 1;

  static absl::Status Check(const proto::EmbeddingTable& table);
  // Takes one that has been checked, and its place among the model's.
  EmbeddingTable(proto::EmbeddingTable table, int index);

  const proto::EmbeddingTable& proto() const { return proto_; }
  const std::string& name() const { return proto_.name(); }
  // Of the tensor of its keys in the model's file, if it has no bounds.
  std::string keys_name() const;
  int64_t features() const { return proto_.features(); }
  bool is_bounded() const { return proto_.rows() > 0; }
  bool counts_keys() const { return proto_.min_count() > 1; }

  bool Has(Key key) const { return !is_bounded() || (key >= 0 && key < proto_.rows()); }
  // For a program's id. Without bounds, neighbouring ids are spread over all buckets.
  Key KeyOf(int64_t id) const {
    return is_bounded() ? id : static_cast<Key>(static_cast<uint64_t>(id) * kSpread);
  }

  // It never falls as keys rise.
  int BucketOf(Key key) const {
    return static_cast<int>(is_bounded() ? key / keys_in_bucket_
                                         : (key >> kBucketShift) + kBuckets / 2);
  }
  // Its first key and its last. A bounded table may lack some of those, or all.
  std::pair<Key, Key> KeysOf(int bucket) const;
  // Tables start at different servers, since a bounded table's first rows are often the busiest.
  int OwnerOf(int bucket, int servers) const { return (bucket + index_) % servers; }

  // The row that a key starts with, in a table without bounds.
  void DrawRow(Key key, float* row) const;

 private:
  static constexpr int kBucketShift = 58;
  static constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;  // Odd, so no two ids share a key.

  proto::EmbeddingTable proto_;
  int index_;
  int64_t keys_in_bucket_;
};

}  // namespace tally
