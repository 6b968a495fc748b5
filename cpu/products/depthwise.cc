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

// Each sum is a chain, so several are under way at once. This calls `visit<count>(first)` for
// groups of so many of `size` things.
template <int kMost, typename Visit>
HWY_INLINE void InGroups(size_t size, const Visit& visit, size_t first = 0) {
  for (; first + kMost <= size; first += kMost) visit.template operator()<kMost>(first);
  if constexpr (kMost > 1) InGroups<kMost / 2>(size, visit, first);
}

constexpr int kChains = HWY_NATIVE_FMA ? 8 : 1;

// NOLINTBEGIN(modernize-avoid-c-arrays): for the alignment.
void MultiplyDepthwise(const DepthwiseRows& rows, const float* a, const float* b,
                       DepthwiseEnding ending, float* c) {
  const absl::Span<const Product::Term> terms = rows.terms;
  InGroups<kChains>(rows.rows.size(), [&]<int kRows>(size_t first) TALLY_LAMBDA {
    const Product::Row* some = &rows.rows[first];
    const float* starts[kRows];
    for (int i = 0; i < kRows; ++i) starts[i] = a + some[i].a;
    ForEachVector(rows.channels, [&](auto vector) TALLY_LAMBDA {
      V sums[kRows];
#pragma GCC unroll 8
      for (V& sum : sums) sum = hn::Zero(D());
      for (const Product::Term& term : terms) {
        const V filter = vector.Load(b + term.b);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i)
          sums[i] = Fma(vector.Load(starts[i] + term.a), filter, sums[i]);
      }
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        V sum = sums[i];
        if (ending.bias != nullptr) sum += vector.Load(ending.bias);
        if (ending.addend != nullptr) sum += vector.Load(ending.addend + some[i].c);
        vector.Store(ending.rectifies ? Relu(sum) : sum, c + some[i].c);
      }
    });
  });
}

void AccumulateDepthwise(const DepthwiseRows& rows, const float* a, const float* c, float* b) {
  InGroups<kChains>(rows.terms.size(), [&]<int kTerms>(size_t first) TALLY_LAMBDA {
    const Product::Term* some = &rows.terms[first];
    const float* starts[kTerms];
    for (int i = 0; i < kTerms; ++i) starts[i] = a + some[i].a;
    ForEachVector(rows.channels, [&](auto vector) TALLY_LAMBDA {
      V sums[kTerms];
#pragma GCC unroll 8
      for (int i = 0; i < kTerms; ++i) sums[i] = vector.Load(b + some[i].b);
      for (const Product::Row row : rows.rows) {
        const V gradient = vector.Load(c + row.c);
#pragma GCC unroll 8
        for (int i = 0; i < kTerms; ++i)
          sums[i] = Fma(vector.Load(starts[i] + row.a), gradient, sums[i]);
      }
#pragma GCC unroll 8
      for (int i = 0; i < kTerms; ++i) vector.Store(sums[i], b + some[i].b);
    });
  });
}
// NOLINTEND(modernize-avoid-c-arrays)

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
