#include <algorithm>
#include <cmath>
#include <cstdint>

#include "common/numbers/portable_math.h"
#include "common/numbers/vector_add.h"
#include "cpu/ops/families.h"
#include "cpu/scratch.h"
#include "cpu/vectors/maps.h"
#include "cpu/vectors/rows.h"

namespace tally::cpu {
namespace {

using Kind = Reduction::Kind;

constexpr int64_t kFloatsInCall = 16 << 10;

// Calls `visit` with each of `count` things that take about `size` floats each.
template <typename Visit>
void ForEach(int64_t count, int64_t size, const Visit& visit) {
  ParallelForRanges(count, kFloatsInCall / size, [&](Range some) {
    for (int64_t i = some.lo; i < some.hi; ++i) visit(i);
  });
}

class Reduce final : public Kernel {
 public:
  explicit Reduce(const OpSpec& spec)
      : spec_(spec),
        reduction_(ReductionOf(*spec.node, spec.examples, spec.inputs[0])),
        lines_(reduction_.lines),
        y_{spec.outputs[0], spec.node->out[0].element} {}

  void Forward(const Pass& /*pass*/) override {
    const bool is_of_floats = reduction_.x.element == ScalarType::kFloat;
    if (is_of_floats && reduction_.kind == Kind::kSum) return SumLines(lines_, spec_.x, spec_.y);
    ForEach(lines_.count(), lines_.length, [&](int64_t line) {
      is_of_floats ? ReduceLine<double>(line) : ReduceLine<int64_t>(line);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    const auto [outer, length, inner] = lines_;
    if (reduction_.kind == Kind::kSum && inner > 1) {
      return ForEach(outer * length, inner, [&](int64_t row) {
        std::copy_n(spec_.dy + row / length * inner, inner, spec_.dx + row * inner);
      });
    }
    ForEach(lines_.count(), length, [&](int64_t line) {
      float* dx = spec_.dx + line * length;
      if (reduction_.kind == Kind::kSum) {
        std::fill_n(dx, length, spec_.dy[line]);
      } else if (reduction_.kind == Kind::kLogSumExp) {
        SoftmaxRow(length, spec_.x + line * length, dx);
        std::for_each_n(dx, length, [by = spec_.dy[line]](float& share) { share *= by; });
      } else {
        Reduction{reduction_.kind, lines_, {spec_.dy}}.Accumulate<double>(line, /*reversed=*/true,
                                                                          {spec_.dx});
      }
    });
  }

 private:
  template <typename T>
  void ReduceLine(int64_t line) const {
    switch (reduction_.kind) {
      case Kind::kSum:
        return y_.Set(line, reduction_.Sum<T>(InOrder(), line));
      case Kind::kArgMax:
        return y_.Set(line, reduction_.ArgMax<T>(InOrder(), line));
      case Kind::kCumulativeSum:
        return reduction_.Accumulate<T>(line, /*reversed=*/false, y_);
      case Kind::kLogSumExp:
        break;
    }
    const Scratch shares(lines_.length);
    const auto [largest, sum] =
        SoftmaxRow(lines_.length, spec_.x + line * lines_.length, shares.data());
    y_.Set(line, std::isinf(largest) ? largest : largest + portable::Log(sum));
  }

  OpSpec spec_;
  Reduction reduction_;
  Lines lines_;
  Scalars y_;
};

class Gather final : public Kernel {
 public:
  explicit Gather(const OpSpec& spec)
      : spec_(spec),
        gather_(GatheringOf(*spec.node, spec.examples, spec.inputs[1])),
        floats_(gather_.width * FloatsOf(spec.node->in[0].element)) {}

  void Forward(const Pass& /*pass*/) override {
    ForEach(gather_.tables * gather_.count, floats_, [&](int64_t i) {
      const int64_t row = gather_.RowOf(i / gather_.count, i % gather_.count);
      float* y = spec_.y + i * floats_;
      row < 0 ? std::fill_n(y, floats_, 0.0F) : std::copy_n(spec_.x + row * floats_, floats_, y);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    if (!spec_.adds_to_dx) ZeroArray(gather_.tables * gather_.rows * floats_, spec_.dx);
    ForEach(gather_.tables, gather_.count * floats_, [&](int64_t table) {
      for (int64_t i = 0; i < gather_.count; ++i) {
        const int64_t row = gather_.RowOf(table, i);
        if (row < 0) continue;
        float* sum = spec_.dx + row * floats_;
        VectorAdd(sum, spec_.dy + (table * gather_.count + i) * floats_, floats_, sum);
      }
    });
  }

 private:
  OpSpec spec_;
  Gathering gather_;
  int64_t floats_;  // That a row takes.
};

}  // namespace

void SumLines(const Lines& lines, const float* x, float* sums) {
  const auto [outer, length, inner] = lines;
  if (inner == 1)
    return ForEach(outer, length, [&](int64_t i) { sums[i] = SumRow(x + i * length, length); });
  const int64_t parts = CeilDiv(inner, kMostColumns);
  ForEach(outer * parts, length * std::min(inner, kMostColumns), [&](int64_t i) {
    const int64_t first = i % parts * kMostColumns;
    const int64_t line = i / parts * inner + first;
    SumColumns(x + lines.At(line, 0), length, inner, std::min(kMostColumns, inner - first),
               sums + line);
  });
}

KernelTable ReductionKernels() {
  return {{"reduce", {Make<Reduce>}}, {"gather", {.plan = Make<Gather>, .adds_to_dx = true}}};
}

}  // namespace tally::cpu
