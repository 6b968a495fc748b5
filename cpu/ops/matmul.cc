// Products of two values, which stay in fp32.

#include <cstdint>

#include "cpu/ops/families.h"
#include "cpu/products/matrices.h"
#include "cpu/scratch.h"

namespace tally::cpu {
namespace {

void MultiplyMatrices(ProductSizes sizes, Matrix left, Matrix right, float* to) {
  constexpr int64_t kRowsInCall = 48;
  const int64_t row = Pitch(sizes.columns);
  const Scratch panels(sizes.depth * row);
  CopyInPanels(right, sizes.depth, sizes.columns, panels.data(), row);
  ParallelForRanges(sizes.rows, kRowsInCall, [&](Range rows) {
    MultiplyInPanels({rows.size(), sizes.columns, sizes.depth},
                     {left.data + rows.lo * left.row, left.row, left.column},
                     {panels.data(), row, 1}, {to + rows.lo * sizes.columns, sizes.columns});
  });
}

class MatMul final : public Kernel {
 public:
  explicit MatMul(const OpSpec& spec)
      : spec_(spec),
        transposed_(spec.node->Flag("transposed")),
        rows_(spec.node->out[0].shape.end()[-2]),
        columns_(spec.out.channels),
        depth_(spec.in.channels) {}

  void Forward(const Pass& /*pass*/) override {
    ParallelFor(matrices(), [&](int64_t i) {
      MultiplyMatrices({rows_, columns_, depth_}, Left(i), Right(i),
                       spec_.y + i * rows_ * columns_);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ParallelFor(matrices(), [&](int64_t i) {
      const Matrix dy{spec_.dy + i * rows_ * columns_, columns_, 1};
      if (spec_.dx != nullptr) {
        MultiplyMatrices({rows_, depth_, columns_}, dy, Right(i).Transposed(),
                         spec_.dx + i * rows_ * depth_);
      }
      if (spec_.dx2 == nullptr) return;
      float* to = spec_.dx2 + i * depth_ * columns_;
      transposed_ ? MultiplyMatrices({columns_, depth_, rows_}, dy.Transposed(), Left(i), to)
                  : MultiplyMatrices({depth_, columns_, rows_}, Left(i).Transposed(), dy, to);
    });
  }

 private:
  int64_t matrices() const { return spec_.OutputSize() / (rows_ * columns_); }
  Matrix Left(int64_t i) const { return {spec_.x + i * rows_ * depth_, depth_, 1}; }
  Matrix Right(int64_t i) const {
    const float* data = spec_.x2 + i * depth_ * columns_;
    return transposed_ ? Matrix{data, 1, depth_} : Matrix{data, columns_, 1};
  }

  OpSpec spec_;
  bool transposed_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
};

}  // namespace

KernelTable MatMulKernels() { return {{"matmul", {Make<MatMul>}}}; }

}  // namespace tally::cpu
