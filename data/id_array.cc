#include "data/id_array.h"

#include <cstring>
#include <string_view>

namespace tally {
namespace {

// False if there are too few bytes.
template <typename Number>
bool Take(std::string_view& bytes, Number& number) {
  if (bytes.size() < sizeof number) return false;
  std::memcpy(&number, bytes.data(), sizeof number);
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

absl::Status IdArray::Read(int64_t example, absl::Span<IdLists> columns) const {
  const std::string_view all = bytes_.bytes();
  uint64_t start = 0;
  std::memcpy(&start, all.end() - (examples_ - example) * sizeof start, sizeof start);
  std::string_view record = all.substr(std::min(start, all.size()));
  for (IdLists& column : columns) {
    uint32_t count = 0;
    bool is_whole = Take(record, count);
    for (; is_whole && count > 0; --count) is_whole = Take(record, column.keys.emplace_back());
    if (!is_whole) return ChangedInUse(bytes_.file().path());
    column.ends.push_back(column.keys.size());
  }
  return absl::OkStatus();
}

}  // namespace tally
