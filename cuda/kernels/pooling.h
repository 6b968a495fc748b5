#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "common/host_device.h"
#include "model/axis.h"

namespace tally::cuda {

// An index for each output. As in PyTorch, the first of equals wins, and NaN beats any number.
struct TakeMax {
  Axis rows;
  Axis columns;
  const float* x;
  float* y;
  int32_t* winners;  // Positions in x.

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int plane = i / (rows.outputs * columns.outputs);
    const Axis::Span down = rows.InputsUnder(i / columns.outputs % rows.outputs);
    const Axis::Span across = columns.InputsUnder(i % columns.outputs);
    int winner = -1;
    for (int row = down.lo; row < down.hi; ++row) {
      for (int column = across.lo; column < across.hi; ++column) {
        const int at = (plane * rows.inputs + row) * columns.inputs + column;
        if (winner < 0 || x[at] > x[winner] || std::isnan(x[at])) winner = at;
      }
    }
    y[i] = x[winner];
    winners[i] = winner;
  }
};

// Sums `share(position, row, column)` over the outputs whose windows hold input `i`. Scattering
// from the outputs would need atomic additions where windows overlap.
template <typename Share>
TALLY_HOST_DEVICE float GatherWindows(const Axis& rows, const Axis& columns, int i, Share share) {
  const int plane = i / (rows.inputs * columns.inputs);
  const Axis::Span down = rows.OutputsOver(i / columns.inputs % rows.inputs);
  const Axis::Span across = columns.OutputsOver(i % columns.inputs);
  float sum = 0;
  for (int row = down.lo; row < down.hi; ++row) {
    for (int column = across.lo; column < across.hi; ++column) {
      sum += share((plane * rows.outputs + row) * columns.outputs + column, row, column);
    }
  }
  return sum;
}

// An index for each input.
struct TakeMaxBackward {
  Axis rows;
  Axis columns;
  const int32_t* winners;
  const float* dy;
  float* dx;

  TALLY_HOST_DEVICE void operator()(int i) const {
    dx[i] = GatherWindows(rows, columns, i, [this, i](int at, int /*row*/, int /*column*/) {
      return winners[at] == i ? dy[at] : 0;
    });
  }
};

// An index for each output.
struct Average {
  Axis rows;
  Axis columns;
  const float* x;
  float* y;

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int plane = i / (rows.outputs * columns.outputs);
    const int own_row = i / columns.outputs % rows.outputs;
    const Axis::Span down = rows.InputsUnder(own_row);
    const Axis::Span across = columns.InputsUnder(i % columns.outputs);
    float sum = 0;
    for (int row = down.lo; row < down.hi; ++row) {
      const int line = (plane * rows.inputs + row) * columns.inputs;
      for (int column = across.lo; column < across.hi; ++column) sum += x[line + column];
    }
    y[i] = sum / (rows.Length(own_row) * columns.Length(i % columns.outputs));
  }
};

// An index for each input.
struct AverageBackward {
  Axis rows;
  Axis columns;
  const float* dy;
  float* dx;

  TALLY_HOST_DEVICE void operator()(int i) const {
    dx[i] = GatherWindows(rows, columns, i, [this](int at, int row, int column) {
      return dy[at] / (rows.Length(row) * columns.Length(column));
    });
  }
};

}  // namespace tally::cuda
