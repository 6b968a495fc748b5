#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace tally {

// Draws examples with replacement, so that each class that has any is as likely as any other. Any
// position of any epoch can be looked up alone.
class Balance {
 public:
  // `classes` has each example's class, and is not empty.
  Balance(absl::Span<const int32_t> classes, uint64_t seed);

  int64_t operator()(int64_t epoch, int64_t position) const;

 private:
  uint64_t seed_;
  std::vector<std::vector<int64_t>> members_;  // Of each class that has any.
};

}  // namespace tally
