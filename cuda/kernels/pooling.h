#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "common/host_device.h"

namespace tally::cuda {

// How a window slides along the rows, or the columns.
struct Axis {
  // The positions [lo, hi).
  struct Span {
    int lo;
    int hi;
  };

  int kernel;
  int stride;
  int padding;
  int inputs;
  int outputs;

  TALLY_HOST_DEVICE Span InputsUnder(int output) const {
    const int start = output * stride - padding;
    return {std::max(start, 0), std::min(start + kernel, inputs)};
  }
  TALLY_HOST_DEVICE Span OutputsOver(int input) const {
    const int padded = input + padding;
    return {padded < kernel ? 0 : (padded - kernel) / stride + 1,
            std::min(padded / stride + 1, outputs)};
  }
};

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

// An index for each input, which gathers from the windows that it won. Scattering would need
// atomic additions where windows overlap.
struct TakeMaxBackward {
  Axis rows;
  Axis columns;
  const int32_t* winners;
  const float* dy;
  float* dx;

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int plane = i / (rows.inputs * columns.inputs);
    const Axis::Span down = rows.OutputsOver(i / columns.inputs % rows.inputs);
    const Axis::Span across = columns.OutputsOver(i % columns.inputs);
    float sum = 0;
    for (int row = down.lo; row < down.hi; ++row) {
      for (int column = across.lo; column < across.hi; ++column) {
        const int at = (plane * rows.outputs + row) * columns.outputs + column;
        if (winners[at] == i) sum += dy[at];
      }
    }
    dx[i] = sum;
  }
};

}  // namespace tally::cuda
