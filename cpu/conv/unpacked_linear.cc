#include "cpu/conv/unpacked_linear.h"

#include <algorithm>
#include <cstdint>

#include "absl/types/span.h"
#include "common/numbers/vector_add.h"
#include "cpu/products/product.h"
#include "cpu/scratch.h"
#include "cpu/vectors/transpose.h"

namespace tally::cpu {
namespace {

constexpr int64_t kMostExamples = 64;
constexpr int64_t kMostInputs = 128 << 10;  // Of all examples.
constexpr int64_t kOutputsInCall = 48;
constexpr int64_t kOutputsAtOnce = 24;

}  // namespace

bool SuitsUnpackedLinear(const Filters& filters, const OpSpec& spec) {
  return spec.in.pixels() == 1 && spec.out.pixels() == 1 && filters.taps == 1 &&
         !filters.live.empty() && filters.groups == 1 && filters.outputs >= kOutputsInCall &&
         spec.examples <= kMostExamples &&
         RoundUp(spec.examples, kPanel) * filters.inputs <= kMostInputs;
}

void RunUnpackedLinear(const OpSpec& spec, const float* from, const float* weights,
                       const float* bias, float* to) {
  const int64_t columns = RoundUp(spec.examples, kPanel);
  const int64_t inputs = spec.in.channels;
  const int64_t outputs = spec.out.channels;
  const Scratch x(columns * inputs);  // [panel][input][example]
  for (int64_t first = 0; first < spec.examples; first += kPanel) {
    const int64_t examples = std::min(kPanel, spec.examples - first);
    float* panel = x.data() + first * inputs;
    if (examples < kPanel) std::fill_n(panel, kPanel * inputs, 0.0F);
    Transpose(examples, inputs, from + first * inputs, inputs, panel, kPanel);
  }
  const Product::Term term{0, 0, inputs};
  ParallelFor(CeilDiv(outputs, kOutputsInCall), [&](int64_t call) {
    const Range made =
        Range{call * kOutputsInCall, (call + 1) * kOutputsInCall}.Within({0, outputs});
    const Scratch y(made.size() * columns);  // [output][example]
    for (int64_t first = made.lo; first < made.hi; first += kOutputsAtOnce) {
      const int64_t end = std::min(first + kOutputsAtOnce, made.hi);
      Multiply({.rows = end - first,
                .columns = columns,
                .terms = {&term, 1},
                .a = weights + first * inputs,
                .a_row = inputs,
                .b = x.data(),
                .b_panel = inputs * kPanel,
                .c = y.data() + (first - made.lo) * columns,
                .c_row = columns,
                .ahead = absl::MakeSpan(weights, outputs * inputs)
                             .subspan(end * inputs, kOutputsAtOnce * inputs)});
    }
    Transpose(made.size(), spec.examples, y.data(), columns, to + made.lo, outputs);
  });
  for (float* y = to; bias != nullptr && y < to + spec.OutputSize(); y += outputs)
    VectorAdd(y, bias, outputs, y);
}

}  // namespace tally::cpu
