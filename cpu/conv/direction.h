#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "cpu/conv/regions.h"
#include "cpu/kernels.h"

namespace tally::cpu {

// Makes each pixel of one image from some of the other's. The filters are packed as
// [group][panel][live tap][step][column].
class Direction {
 public:
  // Of `spec`, it takes only the shapes. It keeps a reference to `filters`.
  Direction(const Window& window, const OpSpec& spec, const Filters& filters, Factors factors,
            bool backward, PlanContext context);

  // Is called for each block of results while that is in the cache. Rows are those of a region.
  using Finish = absl::FunctionRef<void(Range rows, Range columns)>;
  // Of `ending`, it takes what comes after the sums.
  void Run(
      const Pass& pass, const float* from, const Product& ending, float* to,
      Finish finish = [](Range /*rows*/, Range /*columns*/) {}) const;

 private:
  bool IsPlainMatrix() const;
  bool CanReadInPlace() const;
  Terms TermsOf(const Region& region) const;
  void MakePairs(const float* from, float* to) const;
  const float* Packed(const Pass& pass) const;
  absl::Span<const float> Ahead(int64_t call, const float* from, const float* filters) const;

  const Filters& filters_;
  Factors factors_;
  bool backward_;
  int64_t pixels_;  // That are read.
  // Of one group.
  int64_t steps_;
  int64_t columns_;
  int64_t panels_;
  int64_t panel_;
  int64_t block_;  // Columns.
  std::optional<int> packing_;
  std::vector<Region> regions_;
  std::vector<Strip> strips_;
};

}  // namespace tally::cpu
