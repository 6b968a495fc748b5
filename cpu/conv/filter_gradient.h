#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/regions.h"
#include "cpu/kernels.h"
#include "cpu/products/panels.h"

namespace tally::cpu {

// The gradient of a direct convolution's filters: a product whose depth is the output's pixels,
// region by region. Those are copied into panels, x and dy alike, a block at a time.
//
// If the inputs fill panels, each tap has a product of its own, over only the pixels at which it
// meets real input. Otherwise all taps stand side by side in one, with zeros for the padding.
class FilterGradient {
 public:
  // Of `spec`, it takes only the shapes. It keeps a reference to `filters`.
  FilterGradient(const Window& window, const OpSpec& spec, const Filters& filters, Factors factors);

  struct Operands {
    const float* x;
    const float* dy;
  };
  // What becomes of the result: it is written to the slice's gradient, or added to that, or written
  // and folded; see Pass.
  enum class Mode : uint8_t { kWrite, kAdd, kFold };
  void Run(const Pass& pass, Operands operands, Mode mode) const;

 private:
  // Copies `columns` of each pixel of a strip, from `offset` on, to a step and column of panels.
  struct Copy {
    enum class Of : uint8_t { kX, kDy, kZeros };
    Of of;
    Strip strip;
    int64_t offset;
    int64_t columns;
    int64_t step;
    int64_t column;
  };
  // One product's columns: some of those of a row of the gradient, and of the panels of x.
  struct Columns {
    size_t terms;
    int64_t of_gradient;
    int64_t of_x;
    int64_t count;
  };
  struct Block {
    std::vector<Copy> copies;
    std::vector<std::vector<Product::Term>> terms;  // By live tap, or one list for all.
    int64_t x_steps = 0;
    int64_t dy_steps = 0;
  };
  // Where a block's products begin and end. See Product.
  struct Target {
    const float* resumed;
    float* sum;
    absl::Span<float* const> addends;
    int64_t at;  // In each of those.
  };

  // It uses the memory that `block` has.
  void Describe(Range strips, Block& block) const;
  void AddByTap(Block& block, Strip strip) const;
  const Copy* FindCopy(const Block& block, Strip strip, int64_t offset) const;
  void AddSideBySide(Block& block, Strip strip) const;
  void RunPart(Operands operands, Range blocks, float* sums, Target whole) const;
  void RunBlock(Operands operands, const Block& block, int64_t group, const Target& target) const;
  void Stage(Operands operands, const Copy& copy, int64_t group, Panels x, Panels dy) const;

  const Filters& filters_;
  Factors factors_;
  bool by_tap_;
  int64_t x_columns_;
  std::vector<Region> regions_;
  std::vector<Strip> strips_;
  std::vector<Range> blocks_;  // Of strips.
  std::vector<Columns> columns_;
  std::vector<Product::Row> outputs_;  // In the panels of dy, and in a group's gradient.
  int64_t dy_panel_;
  int64_t parts_;
};

}  // namespace tally::cpu
