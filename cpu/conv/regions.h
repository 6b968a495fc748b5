#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "cpu/kernels.h"
#include "cpu/products/product.h"

namespace tally::cpu {

// The pixels of a slice for which the same taps of a kernel meet real values, at the same
// distances: the inside of the images, an edge, a corner. A product over a region so has no padding
// to test for, and none to multiply.
struct Region {
  struct Tap {
    int number;
    int64_t offset;  // From a row's `a`.
  };

  std::vector<Product::Row> rows;  // A pixel that is made, at `c`, and the first that it reads.
  // Each tap is the sum of one of these and one of those. A large kernel has as many regions as
  // taps, so a list of them all would be too long to keep.
  std::vector<Tap> down;
  std::vector<Tap> across;

  // In order.
  template <typename Visit>
  void ForEachTap(const Visit& visit) const {
    for (const Tap row : down) {
      for (const Tap column : across) visit(row.number + column.number, row.offset + column.offset);
    }
  }
};

// Those of a region. They are made when they are needed.
using Terms = absl::InlinedVector<Product::Term, 49>;

// The floats that a pixel takes in what is read, and in what is made.
struct PixelSizes {
  int64_t from;
  int64_t to;
};

// Forward makes y from x, and backward dx from dy.
std::vector<Region> RegionsOf(const Window& window, const OpSpec& spec, bool backward,
                              PixelSizes sizes);

// Those that meet real input anywhere, in order.
std::vector<int> LiveTaps(const Window& window, const OpSpec& spec);

// Some of one region's rows.
struct Strip {
  size_t region;
  Range rows;

  absl::Span<const Product::Row> RowsIn(absl::Span<const Region> regions) const {
    return absl::MakeSpan(regions[region].rows).subspan(rows.lo, rows.size());
  }
};
// Cuts each region into even strips of at most so many rows.
std::vector<Strip> CutIntoStrips(absl::Span<const Region> regions, int64_t most);

}  // namespace tally::cpu
