// Ops that pool or move an image's values.

#include <algorithm>

#include "common/numbers/vector_add.h"
#include "cpu/kernels.h"
#include "cpu/vectors/max_pool.h"
#include "cpu/vectors/transpose.h"

namespace tally::cpu {
namespace {

// Gives where each one starts in the input, and in the output.
void ForEachExample(const OpSpec& spec, absl::FunctionRef<void(int64_t in, int64_t out)> visit) {
  ParallelFor(spec.examples,
              [&](int64_t example) { visit(example * spec.in.size(), example * spec.out.size()); });
}

class MaxPool final : public Kernel {
 public:
  MaxPool(const op::MaxPool& op, const OpSpec& spec)
      : op_(op), spec_(spec), winners_(AllocateFloats(spec.OutputSize())) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachExample(spec_, [&](int64_t in, int64_t out) {
      PoolLargest(op_.rows, op_.columns, spec_.in.channels, spec_.x + in, spec_.y + out,
                  &winners_[out]);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachExample(spec_, [&](int64_t in, int64_t out) {
      UnpoolLargest(op_.rows, op_.columns, spec_.in.channels, spec_.dy + out, &winners_[out],
                    spec_.dx + in);
    });
  }

 private:
  op::MaxPool op_;
  OpSpec spec_;
  Floats winners_;
};

class AvgPool final : public Kernel {
 public:
  AvgPool(const op::AvgPool& op, const OpSpec& spec)
      : op_(op), spec_(spec), channels_(spec.in.channels) {}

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
      const Axis::Span down = op_.rows.InputsUnder(row);
      const Axis::Span across = op_.columns.InputsUnder(column);
      visit(pixel * channels_, op_.rows.Length(row) * op_.columns.Length(column),
            [&](const auto& visit_input) {
              for (int64_t y = down.lo; y < down.hi; ++y) {
                for (int x = across.lo; x < across.hi; ++x) {
                  visit_input((y * spec_.in.width + x) * channels_);
                }
              }
            });
    }
  }

  op::AvgPool op_;
  OpSpec spec_;
  int64_t channels_;
};

class Reshape final : public Kernel {
 public:
  explicit Reshape(const OpSpec& spec) : spec_(spec) {}

  void Forward(const Pass& /*pass*/) override { Move(spec_.x, spec_.y, spec_.out.flat); }
  void Backward(const Pass& /*pass*/) override { Move(spec_.dy, spec_.dx, !spec_.out.flat); }

 private:
  void Move(const float* from, float* to, bool flattens) const {
    const Dims image = spec_.out.flat ? spec_.in : spec_.out;
    const int64_t rows = flattens ? image.pixels() : image.channels;
    const int64_t columns = image.size() / rows;
    ForEachExample(spec_, [&](int64_t in, int64_t out) {
      Transpose(rows, columns, from + in, columns, to + out, rows);
    });
  }

  OpSpec spec_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::MaxPool& op, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<MaxPool>(op, spec);
}

std::unique_ptr<Kernel> PlanKernel(const op::Reshape& /*op*/, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<Reshape>(spec);
}

std::unique_ptr<Kernel> PlanKernel(const op::AvgPool& op, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<AvgPool>(op, spec);
}

}  // namespace tally::cpu
