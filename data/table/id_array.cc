#include "data/table/id_array.h"

#include <algorithm>
#include <cstring>

namespace tally {
namespace {

// False if there are too few bytes.
template <typename Number>
bool Take(std::string_view& bytes, Number& number) {
  if (bytes.size() < sizeof number) return false;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  bytes.remove_prefix(sizeof number);
  return true;
}

}  // namespace

void IdArray::AppendRecord(const ExampleIds& ids, std::string& records) {
  for (const std::vector<Key>& keys : ids) {
    const auto count = static_cast<uint32_t>(keys.size());
    records.append(reinterpret_cast<const char*>(&count), sizeof count);
    records.append(reinterpret_cast<const char*>(keys.data()), count * sizeof(Key));
  }
}

std::string_view IdArray::RecordOf(int64_t example) const {
  const std::string_view all = bytes_.bytes();
  uint64_t start = 0;
  std::memcpy(&start, all.end() - (examples_ - example) * sizeof start, sizeof start);
  return all.substr(std::min(start, all.size()));
}

absl::Status IdArray::Read(absl::Span<const int64_t> examples, absl::Span<IdLists> columns) const {
  // Shuffled records lie far apart, so each is fetched while those before it are read.
  constexpr size_t kAhead = 4;
  constexpr size_t kCacheLine = 64;
  const size_t usual_bytes = columns.size() * (sizeof(uint32_t) + sizeof(Key));
  std::vector<std::string_view> records(examples.size());
  std::ranges::transform(examples, records.begin(), [&](int64_t each) { return RecordOf(each); });
  for (IdLists& column : columns) {
    column.keys.reserve(examples.size());
    column.ends.reserve(examples.size());
  }
  for (size_t i = 0; i < records.size(); ++i) {
    for (size_t at = 0; i + kAhead < records.size() && at < usual_bytes + kCacheLine;
         at += kCacheLine)
      __builtin_prefetch(records[i + kAhead].data() + at);
    std::string_view record = records[i];
    for (IdLists& column : columns) {
      uint32_t count = 0;
      bool is_whole = Take(record, count);
      for (; is_whole && count > 0; --count) is_whole = Take(record, column.keys.emplace_back());
      if (!is_whole) return ChangedInUse(bytes_.file().path());
      column.ends.push_back(column.keys.size());
    }
  }
  return absl::OkStatus();
}

}  // namespace tally
