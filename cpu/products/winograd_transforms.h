// The transforms of Winograd's method, F(4x4, 3x3) and F(4x4, 5x5). Between them, a convolution is
// one matrix product for each plane: y = At [(G g Gt) * (Bt x B)] A. Backward is the transpose of
// each step.

#pragma once

#include <array>
#include <cstdint>

#include "common/base/range.h"

namespace tally::cpu {

// Each tile is this many outputs a side. With a kernel of k it reads kTile + k - 1 inputs a side,
// and has the square of that many planes.
inline constexpr int kTile = 4;
// Every count of channels must be a multiple of this.
inline constexpr int64_t kChannelGroup = 8;

// How a convolution's output is cut up. Tiles are numbered by example, row and column.
struct Tiling {
  int kernel;  // 3 or 5.
  int64_t rows;
  int64_t columns;

  int side() const { return kTile + kernel - 1; }
  int planes() const { return side() * side(); }
};

// Images as [example][row][column][channel]. The first tile starts `padding` before them.
struct Images {
  float* data;
  int64_t height;
  int64_t width;
  int64_t channels;
  std::array<int64_t, 2> padding;
  Range chosen;  // The channels to transform, from the start of a panel.
};

// [plane][row][channel]. A row is a tile, or a filter, and has whole panels.
struct Planes {
  float* data;
  int64_t row;  // Distances.
  int64_t plane;
  int64_t first_row = 0;
};

// What lies outside the images is read from `zeros`, or written to `waste`, which have a pixel's
// size.
void InputToPlanes(const Tiling& tiling, Range tiles, const Images& x, const float* zeros,
                   const Planes& planes);
void OutputGradientToPlanes(const Tiling& tiling, Range tiles, const Images& dy, const float* zeros,
                            const Planes& planes);
void PlanesToOutput(const Tiling& tiling, Range tiles, const Planes& planes, const float* bias,
                    bool rectifies, const Images& y, float* waste);
// Adds to `dx`, since tiles overlap there.
void PlanesToInputGradient(const Tiling& tiling, Range tiles, const Planes& planes,
                           const Images& dx, float* waste);

// These take one row of `size` filters, whose other side is [tap][filter].
void FiltersToPlanes(int kernel, const float* taps, int64_t size, const Planes& planes);
void PlanesToFilterGradients(int kernel, const Planes& planes, int64_t size, bool add, float* taps);

}  // namespace tally::cpu
