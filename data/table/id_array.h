#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/numbers/id_lists.h"
#include "data/array.h"

namespace tally {

// One example's ids, by column.
using ExampleIds = std::vector<std::vector<Key>>;

// The ids of converted examples, in an array of bytes. Each example has a record: for each column a
// uint32 count, and so many keys. After the records comes the int64 position at which each starts.
class IdArray {
 public:
  static void AppendRecord(const ExampleIds& ids, std::string& records);

  IdArray(Array bytes, int64_t examples) : bytes_(std::move(bytes)), examples_(examples) {}

  const Array& array() const { return bytes_; }
  // Adds the examples to each column's lists. It fails if the file has been written over.
  absl::Status Read(absl::Span<const int64_t> examples, absl::Span<IdLists> columns) const;

 private:
  // With all that follows it.
  std::string_view RecordOf(int64_t example) const;

  Array bytes_;
  int64_t examples_;
};

}  // namespace tally
