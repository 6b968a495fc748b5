#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/errors.h"
#include "data/permutation.h"

namespace tally {

// Some of a source's rows, in an order of their own.
class Selection {
 public:
  static Selection All(int64_t rows) { return {0, rows, std::nullopt}; }

  // The rows that are left for training, and the `fraction` that is held out. They follow from the
  // number of rows alone, so that jobs with other seeds evaluate on the same examples.
  static absl::StatusOr<std::pair<Selection, Selection>> HoldOut(int64_t rows, double fraction) {
    const int64_t held = std::max<int64_t>(1, std::llround(fraction * static_cast<double>(rows)));
    if (held >= rows) {
      return InputError("holding out ", fraction, " of ", Count(rows, "example"),
                        " leaves none to train on; lower 'data.eval.fraction'");
    }
    const Permutation order(rows, /*seed=*/0, /*epoch=*/-1);
    return std::pair(Selection(held, rows - held, order), Selection(0, held, order));
  }

  int64_t size() const { return size_; }
  int64_t operator[](int64_t index) const { return order_ ? (*order_)(first_ + index) : index; }

 private:
  Selection(int64_t first, int64_t size, std::optional<Permutation> order)
      : first_(first), size_(size), order_(order) {}

  int64_t first_;
  int64_t size_;
  std::optional<Permutation> order_;
};

}  // namespace tally
