#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "common/base/ids.h"
#include "common/numbers/embedding_table.h"

namespace tally {

// What is kept of one key. Its floats follow it. Files of rows hold these very bytes.
struct [[gnu::packed, gnu::aligned(alignof(float))]] Record {
  static constexpr int kVersionBits = 41;

  Version version() const { return Version(stamp & ((int64_t{1} << kVersionBits) - 1)); }
  int64_t count() const {
    return static_cast<int64_t>(static_cast<uint64_t>(stamp) >> kVersionBits);
  }
  // The version that the last step with this key has made, and for a key without a row, its count.
  void Stamp(Version made, int64_t count = 0) { stamp = made.value() | count << kVersionBits; }

  float* floats() { return reinterpret_cast<float*>(this + 1); }
  const float* floats() const { return reinterpret_cast<const float*>(this + 1); }

  Key key;
  int64_t stamp;
};

// A hash map of records that all have as many floats. Beside those, each takes its 16 bytes, and at
// most 11 of the index. Records lie side by side in pages, so growing moves only the index.
class RecordMap {
 public:
  explicit RecordMap(int64_t floats);
  RecordMap(RecordMap&&) = default;
  ~RecordMap() { Clear(); }

  void Clear();

  int64_t size() const { return size_; }
  size_t record_bytes() const { return record_bytes_; }
  int64_t bytes() const;

  // By place, from 0 up to `size()`. Only Erase changes a record's place.
  Record& operator[](int64_t place) const {
    return *reinterpret_cast<Record*>(
        &pages_[place >> page_shift_][(place & ((1 << page_shift_) - 1)) * record_bytes_]);
  }

  // Null if there is none.
  Record* Find(Key key) const {
    const uint32_t entry = slots_.empty() ? 0 : slots_[SlotOf(key)];
    return entry == 0 ? nullptr : &RecordOf(entry);
  }
  // For a key that it lacks. All else in the record is left to the caller.
  Record& Insert(Key key);
  // The last record takes its place. It does nothing if there is no such key.
  void Erase(Key key);

  // Finds each key in its own map, several times as fast as Find would in large ones. There must be
  // at most kMostAtOnce.
  static constexpr size_t kMostAtOnce = 256;
  static void FindAll(const RecordMap* const* maps, absl::Span<const Key> keys, Record** records);

 private:
  static uint64_t Hash(Key key) {
    const auto bits = static_cast<uint64_t>(key);
    return (bits ^ (bits >> 29)) * 0xbf58476d1ce4e5b9;
  }
  uint32_t mask() const { return static_cast<uint32_t>(slots_.size() - 1); }
  uint32_t HomeOf(uint64_t hash) const { return static_cast<uint32_t>(hash >> home_shift_); }
  Record& RecordOf(uint32_t entry) const { return (*this)[(entry & mask()) - 1]; }
  bool MayBeOf(uint32_t entry, uint64_t hash) const {
    return ((entry ^ static_cast<uint32_t>(hash)) & ~mask()) == 0;
  }
  // The key's own, or else the empty one at which its search ends.
  uint32_t SlotOf(Key key) const {
    const uint64_t hash = Hash(key);
    for (uint32_t slot = HomeOf(hash);; slot = (slot + 1) & mask()) {
      const uint32_t entry = slots_[slot];
      if (entry == 0 || (MayBeOf(entry, hash) && RecordOf(entry).key == key)) return slot;
    }
  }
  void Index(int64_t place);
  void Grow();
  void FreeSparePages();

  size_t record_bytes_;
  int page_shift_;
  int64_t size_ = 0;
  std::vector<std::byte*> pages_;
  // Linear probing, at most three quarters full. An entry is its record's place plus 1; and in the
  // bits that this leaves free, some of its hash, which spares most looks at a wrong record.
  std::vector<uint32_t> slots_;
  int home_shift_ = 0;
};

}  // namespace tally
