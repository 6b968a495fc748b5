#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "common/numbers/embedding_table.h"

// Cells of ids. An id is its text, in the one spelling that any program's way of saving it leads
// to.
namespace tally {

// Appends the keys of a cell's ids. With a `separator`, it holds a list, which may be in brackets
// as Python and JSON write one.
absl::Status AppendKeys(std::string_view cell, std::string_view separator, std::vector<Key>& keys);

// Finds out what a column's lists are separated by.
class SeparatorDetector {
 public:
  void See(std::string_view cell);
  // The first of | ; , and a space that it has seen; or, if none, the first of all.
  std::string separator() const { return {kSeparators[first_ % kSeparators.size()]}; }
  // Whether the cells would be odd single ids.
  bool sees_lists() const { return first_ == 0 || sees_brackets_; }

 private:
  static constexpr std::string_view kSeparators = "|;, ";

  size_t first_ = kSeparators.size();
  bool sees_brackets_ = false;
};

}  // namespace tally
