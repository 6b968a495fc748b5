#include <algorithm>
#include <cstdint>

#include "cpu/ops/families.h"
#include "cpu/vectors/transpose.h"

namespace tally::cpu {
namespace {

// For an op that leaves the numbers in their order.
class Copy final : public Kernel {
 public:
  explicit Copy(const OpSpec& spec) : spec_(spec) {}

  void Forward(const Pass& /*pass*/) override { CopyArray(spec_.x, spec_.OutputSize(), spec_.y); }
  void Backward(const Pass& /*pass*/) override {
    CopyArray(spec_.dy, spec_.OutputSize(), spec_.dx);
  }

 private:
  OpSpec spec_;
};

// An image is [pixel][channel], and its flat form [channel][pixel].
class ReshapeImage final : public Kernel {
 public:
  explicit ReshapeImage(const OpSpec& spec) : spec_(spec), flattens_(spec.node->in[0].is_image) {}

  void Forward(const Pass& /*pass*/) override { Move(spec_.x, spec_.y, flattens_); }
  void Backward(const Pass& /*pass*/) override { Move(spec_.dy, spec_.dx, !flattens_); }

 private:
  void Move(const float* from, float* to, bool flattens) const {
    const Dims image = flattens_ ? spec_.in : spec_.out;
    const int64_t rows = flattens ? image.pixels() : image.channels;
    const int64_t columns = image.size() / rows;
    ParallelFor(spec_.examples, [&](int64_t example) {
      const int64_t at = example * image.size();
      Transpose(rows, columns, from + at, columns, to + at, rows);
    });
  }

  OpSpec spec_;
  bool flattens_;
};

std::unique_ptr<Kernel> PlanReshape(const OpSpec& spec, PlanContext context) {
  const bool has_image = spec.node->in[0].is_image || spec.node->out[0].is_image;
  return has_image ? Make<ReshapeImage>(spec, context) : Make<Copy>(spec, context);
}

class Concat final : public Kernel {
 public:
  explicit Concat(const OpSpec& spec) : spec_(spec) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachRun([&](size_t input, int64_t in, int64_t out, int64_t size) {
      std::copy_n(static_cast<const float*>(spec_.inputs[input]) + in, size, spec_.y + out);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachRun([&](size_t input, int64_t in, int64_t out, int64_t size) {
      if (float* dx = spec_.input_gradients[input]) std::copy_n(spec_.dy + out, size, dx + in);
    });
  }

 private:
  template <typename Visit>
  void ForEachRun(const Visit& visit) const {
    const int64_t floats = FloatsOf(spec_.node->out[0].element);
    const int64_t whole = floats * spec_.out.size();
    ParallelForRanges(spec_.examples, (16 << 10) / whole, [&](Range some) {
      int64_t offset = 0;
      for (size_t input = 0; input < spec_.inputs.size(); ++input) {
        const int64_t size = floats * spec_.node->in[input].size();
        for (int64_t example = some.lo; example < some.hi; ++example)
          visit(input, example * size, example * whole + offset, size);
        offset += size;
      }
    });
  }

  OpSpec spec_;
};

class Select final : public Kernel {
 public:
  explicit Select(const OpSpec& spec) : spec_(spec), least_(spec.node->Int("row")) {}

  void Forward(const Pass& /*pass*/) override {
    const int64_t width = spec_.in.channels;
    for (int64_t example = 0; example < spec_.examples; ++example)
      std::copy_n(spec_.x + RowOf(example) * width, width, spec_.y + example * width);
  }

  void Backward(const Pass& /*pass*/) override {
    const int64_t width = spec_.in.channels;
    std::fill_n(spec_.dx, spec_.examples * spec_.in.size(), 0.0F);
    for (int64_t example = 0; example < spec_.examples; ++example)
      std::copy_n(spec_.dy + example * width, width, spec_.dx + RowOf(example) * width);
  }

 private:
  // Among those of the slice.
  int64_t RowOf(int64_t example) const {
    const int64_t first = example * spec_.in.pixels();
    if (spec_.inputs.size() == 1) return first + least_;
    const bool* marks = static_cast<const bool*>(spec_.inputs[1]) + first;
    int64_t row = spec_.in.pixels() - 1;
    while (row > least_ && !marks[row]) --row;
    return first + row;
  }

  OpSpec spec_;
  int64_t least_;
};

}  // namespace

KernelTable MoveKernels() {
  return {{"reshape", {PlanReshape}},
          {"pixel_rows", {Make<Copy>}},
          {"concat", {Make<Concat>}},
          {"select", {Make<Select>}}};
}

}  // namespace tally::cpu
