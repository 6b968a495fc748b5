#include "cpu/unpacked_linear.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "absl/types/span.h"
#include "cpu/products/product.h"

namespace tally::cpu {
namespace {

constexpr int64_t kMostInputs = 1 << 16;
constexpr int64_t kOutputsAtOnce = 6;

}  // namespace

bool UnpackedLinear::Suits(const OpSpec& spec) {
  return spec.in.pixels() == 1 && spec.out.pixels() == 1 && spec.examples % kPanel == 0 &&
         spec.examples * spec.in.channels <= kMostInputs;
}

UnpackedLinear::UnpackedLinear(const OpSpec& spec, Scratch& staging)
    : spec_(spec), staging_(staging) {
  staging.Reserve(spec.examples * (spec.in.channels + spec.out.channels));
}

void UnpackedLinear::Run(const float* weights, const float* bias, bool rectifies) const {
  const int64_t examples = spec_.examples;
  const int64_t inputs = spec_.in.channels;
  const int64_t outputs = spec_.out.channels;
  float* x = staging_.data();        // [panel][input][example]
  float* y = x + examples * inputs;  // [output][example]
  for (int64_t first = 0; first < inputs; first += kPanel) {
    for (int64_t example = 0; example < examples; ++example) {
      float* to = x + (example / kPanel * inputs + first) * kPanel + example % kPanel;
      for (int64_t i = 0; i < kPanel; ++i) to[i * kPanel] = spec_.x[example * inputs + first + i];
    }
  }
  for (int64_t first = 0; first < outputs; first += kOutputsAtOnce) {
    const int64_t rows = std::min(kOutputsAtOnce, outputs - first);
    const int64_t next_rows = std::min(kOutputsAtOnce, outputs - first - rows);
    Multiply({.rows = rows,
              .columns = examples,
              .depth = inputs,
              .a = weights + first * inputs,
              .a_row = inputs,
              .a_step = 1,
              .b = x,
              .b_step = kPanel,
              .b_panel = inputs * kPanel,
              .c = y + first * examples,
              .c_row = examples,
              .ahead = absl::MakeSpan(weights + (first + rows) * inputs, next_rows * inputs)});
  }
  const float floor = rectifies ? 0 : -std::numeric_limits<float>::infinity();
  for (int64_t first = 0; first < outputs; first += kPanel) {
    for (int64_t example = 0; example < examples; ++example) {
      for (int64_t i = first; i < first + kPanel; ++i) {
        spec_.y[example * outputs + i] =
            std::max(y[i * examples + example] + (bias == nullptr ? 0 : bias[i]), floor);
      }
    }
  }
}

}  // namespace tally::cpu
