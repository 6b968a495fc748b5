#include <algorithm>

#include "common/numbers/vector_add.h"
#include "cpu/ops/families.h"
#include "cpu/vectors/max_pool.h"

namespace tally::cpu {
namespace {

// Gives where each one starts in the input, and in the output.
void ForEachExample(const OpSpec& spec, absl::FunctionRef<void(int64_t in, int64_t out)> visit) {
  ParallelFor(spec.examples,
              [&](int64_t example) { visit(example * spec.in.size(), example * spec.out.size()); });
}

class MaxPool final : public Kernel {
 public:
  explicit MaxPool(const OpSpec& spec)
      : axes_(PoolAxes::Of(*spec.node)),
        spec_(spec),
        winners_(static_cast<float*>(spec.outputs[1])) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachExample(spec_, [&](int64_t in, int64_t out) {
      PoolLargest(axes_.rows, axes_.columns, spec_.in.channels, spec_.x + in, spec_.y + out,
                  &winners_[out]);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachExample(spec_, [&](int64_t in, int64_t out) {
      UnpoolLargest(axes_.rows, axes_.columns, spec_.in.channels, spec_.dy + out, &winners_[out],
                    spec_.dx + in);
    });
  }

 private:
  PoolAxes axes_;
  OpSpec spec_;
  float* winners_;
};

class AvgPool final : public Kernel {
 public:
  explicit AvgPool(const OpSpec& spec)
      : axes_(PoolAxes::Of(*spec.node)), spec_(spec), channels_(spec.in.channels) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachExample(spec_, [&](int64_t first_in, int64_t first_out) {
      std::fill_n(spec_.y + first_out, spec_.out.size(), 0.0F);
      ForEachWindow([&](int64_t out, float area, const auto& for_each_input) {
        float* y = spec_.y + first_out + out;
        for_each_input([&](int64_t in) { VectorAdd(y, spec_.x + first_in + in, channels_, y); });
        for (int64_t c = 0; c < channels_; ++c) y[c] /= area;
      });
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachExample(spec_, [&](int64_t first_in, int64_t first_out) {
      float* dx = spec_.dx + first_in;
      std::fill_n(dx, spec_.in.size(), 0.0F);
      ForEachWindow([&](int64_t out, float area, const auto& for_each_input) {
        float* dy = spec_.dy + first_out + out;
        for (int64_t c = 0; c < channels_; ++c) dy[c] /= area;
        for_each_input([&](int64_t in) { VectorAdd(dx + in, dy, channels_, dx + in); });
      });
    });
  }

 private:
  // Pixels are given by where their channels start, within an example.
  template <typename Visit>
  void ForEachWindow(const Visit& visit) const {
    for (int64_t pixel = 0; pixel < spec_.out.pixels(); ++pixel) {
      const auto row = static_cast<int>(pixel / spec_.out.width);
      const auto column = static_cast<int>(pixel % spec_.out.width);
      const Axis::Span down = axes_.rows.InputsUnder(row);
      const Axis::Span across = axes_.columns.InputsUnder(column);
      visit(pixel * channels_, axes_.rows.Length(row) * axes_.columns.Length(column),
            [&](const auto& visit_input) {
              for (int64_t y = down.lo; y < down.hi; ++y) {
                for (int x = across.lo; x < across.hi; ++x) {
                  visit_input((y * spec_.in.width + x) * channels_);
                }
              }
            });
    }
  }

  PoolAxes axes_;
  OpSpec spec_;
  int64_t channels_;
};

}  // namespace

KernelTable PoolKernels() { return {{"max_pool", {Make<MaxPool>}}, {"avg_pool", {Make<AvgPool>}}}; }

}  // namespace tally::cpu
