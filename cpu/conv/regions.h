#pragma once

#include <cstdint>
#include <vector>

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
  std::vector<Tap> taps;           // In order.
};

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
