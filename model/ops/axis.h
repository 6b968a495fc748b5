#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/host_device.h"

namespace tally {

// How a pooling window slides along the rows of an image, or its columns.
struct Axis {
  // The positions [lo, hi).
  struct Span {
    int lo;
    int hi;
  };

  int kernel;  // If 0, the pooling is adaptive: its windows share the inputs out evenly.
  int stride;
  int padding;
  int inputs;
  int outputs;

  TALLY_HOST_DEVICE Span InputsUnder(int output) const {
    if (kernel == 0) return Stretch(output, outputs, inputs);
    const int start = output * stride - padding;
    return {std::max(start, 0), std::min(start + kernel, inputs)};
  }
  TALLY_HOST_DEVICE Span OutputsOver(int input) const {
    if (kernel == 0) return Stretch(input, inputs, outputs);
    const int padded = input + padding;
    return {padded < kernel ? 0 : (padded - kernel) / stride + 1,
            std::min(padded / stride + 1, outputs)};
  }
  // Of the window, with its padding: what an average divides by.
  TALLY_HOST_DEVICE float Length(int output) const {
    const Span under = InputsUnder(output);
    return static_cast<float>(kernel == 0 ? under.hi - under.lo : kernel);
  }

 private:
  // Cuts one length into `from` parts, and again into `to`. These of the latter overlap `part`.
  TALLY_HOST_DEVICE static Span Stretch(int64_t part, int64_t from, int64_t to) {
    return {static_cast<int>(part * to / from),
            static_cast<int>(((part + 1) * to + from - 1) / from)};
  }
};

}  // namespace tally
