#include "server/embeddings/record_map.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "common/base/range.h"
#include "common/numbers/floats.h"
#include "server/embeddings/page_pool.h"

namespace tally {
namespace {

constexpr size_t kPageBytes = 16 << 10;

}  // namespace

RecordMap::RecordMap(int64_t floats)
    : record_bytes_(sizeof(Record) + FloatBytes(floats)),
      page_shift_(std::bit_width(std::max<size_t>(kPageBytes / record_bytes_, 1)) - 1) {}

int64_t RecordMap::bytes() const {
  return static_cast<int64_t>(size_ * record_bytes_ + slots_.size() * sizeof(uint32_t));
}

Record& RecordMap::Insert(Key key) {
  if (4 * (size_ + 1) > 3 * std::ssize(slots_)) Grow();
  if (size_ >> page_shift_ == std::ssize(pages_))
    pages_.push_back(TakePage(record_bytes_ << page_shift_));
  Record& record = (*this)[size_];
  record.key = key;
  Index(size_++);
  return record;
}

void RecordMap::Index(int64_t place) {
  const Key key = (*this)[place].key;
  slots_[SlotOf(key)] =
      (static_cast<uint32_t>(Hash(key)) & ~mask()) | static_cast<uint32_t>(place + 1);
}

void RecordMap::Grow() {
  const size_t slots = std::max<size_t>(2 * slots_.size(), 2);
  slots_ = std::vector<uint32_t>();  // The records have all that it takes to index them anew.
  slots_.reserve(slots);
  PreferHugePages(slots_.data(), slots * sizeof(uint32_t));
  slots_.resize(slots);
  home_shift_ = 64 - std::countr_zero(slots);
  for (int64_t place = 0; place < size_; ++place) Index(place);
}

void RecordMap::Erase(Key key) {
  Record* const record = Find(key);
  if (record == nullptr) return;
  uint32_t hole = SlotOf(key);
  const int64_t place = (slots_[hole] & mask()) - 1;
  // Entries that have passed this slot in their search move up, so that none is cut off.
  for (uint32_t slot = (hole + 1) & mask(); slots_[slot] != 0; slot = (slot + 1) & mask()) {
    const uint32_t home = HomeOf(Hash(RecordOf(slots_[slot]).key));
    if (((slot - home) & mask()) < ((slot - hole) & mask())) continue;
    slots_[hole] = slots_[slot];
    hole = slot;
  }
  slots_[hole] = 0;
  if (place < --size_) {
    std::memcpy(record, &(*this)[size_], record_bytes_);
    Index(place);
  }
  FreeSparePages();
}

void RecordMap::Clear() {
  size_ = 0;
  slots_ = std::vector<uint32_t>();
  FreeSparePages();
}

void RecordMap::FreeSparePages() {
  for (; std::ssize(pages_) > CeilDiv(size_, 1 << page_shift_); pages_.pop_back())
    GivePageBack(pages_.back(), record_bytes_ << page_shift_);
}

// A key misses the TLB and the cache three times: for its slot, its page and its record. Misses
// overlap only within a short loop without a hard branch, so each kind has its own.
void RecordMap::FindAll(const RecordMap* const* maps, absl::Span<const Key> keys,
                        Record** records) {
  std::array<uint32_t, kMostAtOnce> entries;
  for (size_t i = 0; i < keys.size(); ++i)
    entries[i] = maps[i]->slots_.empty() ? 0 : maps[i]->slots_[maps[i]->HomeOf(Hash(keys[i]))];
  for (size_t i = 0; i < keys.size(); ++i) {
    const RecordMap& map = *maps[i];
    const uint64_t hash = Hash(keys[i]);
    for (uint32_t slot = map.HomeOf(hash); entries[i] != 0 && !map.MayBeOf(entries[i], hash);)
      entries[i] = map.slots_[++slot & map.mask()];
  }
  for (size_t i = 0; i < keys.size(); ++i)
    records[i] = entries[i] == 0 ? nullptr : &maps[i]->RecordOf(entries[i]);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (records[i] != nullptr && records[i]->key != keys[i]) [[unlikely]]
      records[i] = maps[i]->Find(keys[i]);
  }
}

}  // namespace tally
