#include "cpu/products/depthwise.h"

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/products/depthwise.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

void MultiplyDepthwise(const DepthwiseRows& rows, const float* a, const float* b,
                       DepthwiseEnding ending, float* c) {
  const absl::Span<const Product::Term> terms = rows.terms;
  for (const Product::Row row : rows.rows) {
    ForEachVector(rows.channels, [=](auto vector) TALLY_LAMBDA {
      V sum = hn::Zero(D());
      for (const Product::Term& term : terms)
        sum = Fma(vector.Load(a + row.a + term.a), vector.Load(b + term.b), sum);
      if (ending.bias != nullptr) sum += vector.Load(ending.bias);
      if (ending.addend != nullptr) sum += vector.Load(ending.addend + row.c);
      vector.Store(ending.rectifies ? Relu(sum) : sum, c + row.c);
    });
  }
}

void AccumulateDepthwise(const DepthwiseRows& rows, const float* a, const float* c, float* b) {
  constexpr size_t kRowsAtOnce = 8;  // For which a sum stays in a register.
  for (size_t first = 0; first < rows.rows.size(); first += kRowsAtOnce) {
    const absl::Span<const Product::Row> some = rows.rows.subspan(first, kRowsAtOnce);
    for (const Product::Term term : rows.terms) {
      ForEachVector(rows.channels, [=](auto vector) TALLY_LAMBDA {
        V sum = vector.Load(b + term.b);
        for (const Product::Row row : some)
          sum = Fma(vector.Load(a + row.a + term.a), vector.Load(c + row.c), sum);
        vector.Store(sum, b + term.b);
      });
    }
  }
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(MultiplyDepthwise);
HWY_EXPORT(AccumulateDepthwise);

void MultiplyDepthwise(const DepthwiseRows& rows, const float* a, const float* b,
                       DepthwiseEnding ending, float* c) {
  HWY_DYNAMIC_DISPATCH(MultiplyDepthwise)(rows, a, b, ending, c);
}

void AccumulateDepthwise(const DepthwiseRows& rows, const float* a, const float* c, float* b) {
  HWY_DYNAMIC_DISPATCH(AccumulateDepthwise)(rows, a, c, b);
}

}  // namespace tally::cpu
#endif
