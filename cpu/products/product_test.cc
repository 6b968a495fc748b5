// Holds the products to their definition, bit for bit.

#include "cpu/products/product.h"

#include <bit>
#include <cmath>
#include <vector>

#include "common/base/range.h"
#include "common/numbers/bfloat16.h"
#include "common/numbers/random.h"
#include "cpu/products/panels.h"
#include "cpu/vectors/isa.h"
#include "tests/support/testing.h"

namespace tally::cpu {
namespace {

// Row-major.
struct Operands {
  Operands(int64_t rows, int64_t depth, int64_t columns, float scale)
      : rows(rows), depth(depth), columns(columns), a(rows * depth), b(depth * columns) {
    const Random random(1, Random::Purpose::kProbe, {rows, depth, columns});
    for (uint64_t position = 0; std::vector<float>* matrix : {&a, &b}) {
      for (float& value : *matrix) value = scale * (random.Uniform(position++) - 0.5F);
    }
  }

  // `chain` makes one element, from two functions that give the factors by step.
  template <typename Chain>
  std::vector<float> ByDefinition(const Chain& chain) const {
    std::vector<float> c;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        c.push_back(chain([&](int64_t k) { return k < depth ? a[row * depth + k] : 0; },
                          [&](int64_t k) { return k < depth ? b[k * columns + column] : 0; }));
      }
    }
    return c;
  }

  std::vector<float> Multiplied(Factors factors) const {
    const int64_t steps = StepsFor(depth, factors);
    std::vector<float> left = a;
    if (factors == Factors::kPairs) PairAlongRows(a.data(), rows, depth, left.data());
    std::vector<Product::Row> starts(depth);
    for (int64_t k = 0; k < depth; ++k) starts[k].a = k * columns;
    std::vector<float> panels(steps * RoundUp(columns, kPanel));
    CopyToPanels({b.data(), starts, &Product::Row::a}, columns, 0,
                 {panels.data(), steps * kPanel, factors});
    std::vector<float> c(rows * columns);
    Multiply({.rows = rows,
              .columns = columns,
              .terms = {{0, 0, steps}},
              .factors = factors,
              .a = left.data(),
              .a_row = steps,
              .b = panels.data(),
              .b_panel = steps * kPanel,
              .c = c.data(),
              .c_row = columns});
    return c;
  }

  int64_t rows;
  int64_t depth;
  int64_t columns;
  std::vector<float> a;
  std::vector<float> b;
};

// Every height and width of block, on every instruction set.
template <typename Check>
void ForEachShape(float scale, const Check& check) {
  for (const Isa isa : {Isa::kPlain, Isa::kAvx2, Isa::kAvx512, Isa::kAvx512Bf16}) {
    SetIsaLimit(isa);
    for (int64_t rows = 1; rows <= 17; ++rows) {
      for (const int64_t columns : {1, 13, 16, 115}) check(Operands(rows, 37, columns, scale));
    }
  }
}

TEST(Product, EachElementIsOneChainOfFusedMultiplyAdds) {
  for (const float scale : {1.0F, 0x1p-66F}) {  // The second gives denormal sums.
    ForEachShape(scale, [](const Operands& operands) {
      const auto chain = [&](const auto& a, const auto& b) {
        float sum = 0;
        for (int64_t k = 0; k < operands.depth; ++k) sum = std::fma(a(k), b(k), sum);
        return sum;
      };
      EXPECT_THAT(operands.Multiplied(Factors::kFloats), SameBitsAs(operands.ByDefinition(chain)));
    });
  }
}

// As Intel's manual defines one lane of vdpbf16ps: the odd pair, and then the even one, each with
// denormals taken for zero.
float Vdpbf16ps(float sum, float a_even, float a_odd, float b_even, float b_odd) {
  const auto flush = [](float x) { return std::isnormal(x) ? x : std::copysign(0.0F, x); };
  sum = flush(std::fma(flush(a_odd), flush(b_odd), flush(sum)));
  return flush(std::fma(flush(a_even), flush(b_even), sum));
}

TEST(Product, InBf16ItHasTheBitsOfTheInstruction) {
  const auto factor = [](float x) { return std::abs(x) < 0x1p-56F ? 0 : RoundToBfloat16(x); };
  // The smaller factors lie around the least that is kept, and around where products turn denormal.
  for (const float scale : {1.0F, 0x1p-53F, 0x1p-61F}) {
    ForEachShape(scale, [&](const Operands& operands) {
      const auto chain = [&](const auto& a, const auto& b) {
        float sum = 0;
        for (int64_t k = 0; k < operands.depth; k += 2)
          sum = Vdpbf16ps(sum, factor(a(k)), factor(a(k + 1)), factor(b(k)), factor(b(k + 1)));
        return sum;
      };
      EXPECT_THAT(operands.Multiplied(Factors::kPairs), SameBitsAs(operands.ByDefinition(chain)));
    });
  }
}

TEST(Product, NanAndInfinitySurviveTheRoundingToBf16) {
  Operands operands(3, 1, 1, 1);
  operands.a = {std::bit_cast<float>(0x7fffffffU), std::bit_cast<float>(0x7f800001U), INFINITY};
  operands.b = {1};
  EXPECT_THAT(operands.Multiplied(Factors::kPairs),
              ::testing::ElementsAre(::testing::IsNan(), ::testing::IsNan(), INFINITY));
}

}  // namespace
}  // namespace tally::cpu
