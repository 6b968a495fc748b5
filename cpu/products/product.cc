#include "cpu/products/product.h"

#include <algorithm>

#include "common/base/range.h"
#include "cpu/vectors/isa.h"

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/products/product.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

constexpr int kVectorsPerPanel = kPanel / kLanes;
// A block's sums must fit in the registers: 12 of AVX2's 16, or 24 of the 32 of AVX-512 and NEON.
constexpr int kMostPanels = kVectorsPerPanel == 1 ? 4 : 1;
template <int kPanels>
constexpr int kMostRows =
    HWY_NATIVE_FMA == 0 ? 1 : (kPanels * kVectorsPerPanel > 2 || kLanes < 16 ? 6 : 8);

// The ways to take a step of depth. Each goes through a block `kRounds` times.
struct ByFloats {
  static constexpr int kRounds = 1;
  static HWY_INLINE V Factor(V word, int /*round*/) { return word; }
  static HWY_INLINE V Add(V a, V b, V sum) { return Fma(a, b, sum); }
};

struct ByHalves {
  static constexpr int kRounds = 2;
  static HWY_INLINE V Factor(V word, int round) {
    const Words bits = hn::BitCast(WordTag(), word);
    return hn::BitCast(
        D(), round == 0 ? bits & hn::Set(WordTag(), 0xffff0000) : hn::ShiftLeft<16>(bits));
  }
  static HWY_INLINE V Add(V a, V b, V sum) { return Fma(a, b, sum); }
};

#if HWY_TARGET == HWY_AVX3
// Highway offers this instruction only to targets that ask more of the processor.
struct ByPairs {
  static constexpr int kRounds = 1;
  static HWY_INLINE V Factor(V word, int /*round*/) { return word; }
  static HWY_INLINE V Add(V a, V b, V sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

struct Prefetcher {
  const char* next;
  int64_t bytes_per_step;
};

HWY_INLINE Product::Row RowOf(const Product& product, int64_t row) {
  return product.scattered != nullptr ? product.scattered[row]
                                      : Product::Row{row * product.a_row, row * product.c_row};
}

// A pointer that the compiler cannot see through. It would work out each vector's address
// beforehand and spill them all, which slows a shallow product.
template <typename Float>
HWY_INLINE Float* Opaque(Float* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a vector's alignment.

template <int kRows, int kVectors, typename Visit>
HWY_INLINE void ForEachSum(V (&sums)[kRows][kVectors], const Visit& visit) {
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v);
  }
}

// Visits each sum with its place in a matrix, whose rows start at `start(row)`. Only a block of one
// panel may have fewer `columns` than it has room for.
template <int kRows, int kVectors, typename Start, typename Visit>
HWY_INLINE void Across(V (&sums)[kRows][kVectors], int64_t columns, const Start& start,
                       const Visit& visit) {
  decltype(start(0)) row = nullptr;
  if (kVectors > kVectorsPerPanel || columns >= kPanel) {
    return ForEachSum(sums, [&](V& sum, int r, int64_t v) TALLY_LAMBDA {
      if (v == 0) row = Opaque(start(r));
      visit(sum, WholeVector{v * kLanes}, row);
    });
  }
  ForEachSum(sums, [&](V& sum, int r, int64_t v) TALLY_LAMBDA {
    if (v == 0) row = Opaque(start(r));
    if (v * kLanes < columns)
      visit(sum, PartialVector{v * kLanes, static_cast<size_t>(columns - v * kLanes)}, row);
  });
}

template <typename Way, int kRows, int kVectors>
HWY_INLINE void AddTerms(const Product& product, const float* const (&a)[kRows], int64_t panel,
                         Prefetcher& prefetcher, V (&sums)[kRows][kVectors]) {
  const int64_t a_step = product.a_step;
  const int64_t b_step = product.b_step;
  const int64_t b_panel = product.b_panel;
  auto [ahead, ahead_step] = prefetcher;
  for (const Product::Term& term : product.terms) {
    const float* b = product.b + term.b + panel * b_panel;
    const int64_t end = term.a + term.depth * a_step;
    for (int64_t at = term.a; at != end; at += a_step, b += b_step, ahead += ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 2
      for (int round = 0; round < Way::kRounds; ++round) {
        V factors[kVectors];
#pragma GCC unroll 16
        for (int v = 0; v < kVectors; ++v) {
          const float* from = b + v / kVectorsPerPanel * b_panel + v % kVectorsPerPanel * kLanes;
          factors[v] = Way::Factor(hn::LoadU(D(), from), round);
        }
        V factor;
        ForEachSum(sums, [&](V& sum, int r, int v) TALLY_LAMBDA {
          if (v == 0) factor = Way::Factor(Splat(a[r][at]), round);
          sum = Way::Add(factor, factors[v], sum);
        });
        // Or the compiler keeps the words for the next round, and has no registers for that.
        if (Way::kRounds > 1) asm("" : "+r"(at), "+r"(b));
      }
    }
  }
  prefetcher.next = ahead;
}

// Makes one block, which stays in registers. Its rows start at `a`, and at `c` in the results.
template <typename Way, int kRows, int kPanels>
HWY_INLINE void Block(const Product& product, const float* const (&a)[kRows],
                      const int64_t (&c)[kRows], int64_t row, int64_t panel,
                      Prefetcher& prefetcher) {
  const int64_t column = panel * kPanel;
  const int64_t columns = product.columns - column;
  const auto add = [](V& sum, auto vector, const float* from)
                       TALLY_LAMBDA { sum += vector.Load(from); };
  const auto like_c = [&c, column](auto* matrix) {
    return [&c, start = matrix + column](int r) { return start + c[r]; };
  };

  V sums[kRows][kPanels * kVectorsPerPanel];
  ForEachSum(sums, [](V& sum, int /*r*/, int /*v*/) TALLY_LAMBDA { sum = hn::Zero(D()); });
  if (product.resumed != nullptr) {
    Across(sums, columns, like_c(product.resumed),
           [](V& sum, auto vector, const float* from) TALLY_LAMBDA { sum = vector.Load(from); });
  }
  if (product.fetches_c) {
    // The chains of a block that resumes cannot wait, so the one before it asks.
    const bool is_early = product.resumed != nullptr && row + 2 * kRows <= product.rows;
    const float* from = is_early ? product.resumed + column : product.c + column;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const float* line = Opaque(from + RowOf(product, row + r + (is_early ? kRows : 0)).c);
#pragma GCC unroll 4
      for (int i = 0; i < kPanels; ++i) __builtin_prefetch(line + i * kPanel, 0, 2);
    }
  }
  AddTerms<Way>(product, a, panel, prefetcher, sums);
  if (product.bias != nullptr)
    Across(sums, columns, [&](int /*r*/) { return product.bias + column; }, add);
  for (const float* addend : product.addends)
    Across(sums, columns, like_c(addend + product.addends_at), add);
  if (product.rectifies)
    ForEachSum(sums, [](V& sum, int /*r*/, int /*v*/) TALLY_LAMBDA { sum = Relu(sum); });
  Across(sums, columns, like_c(product.c),
         [](V& sum, auto vector, float* to) TALLY_LAMBDA { vector.Store(sum, to); });
}

// Makes so many `blocks`, one below the other, and with each the blocks beside it in `panels`.
template <typename Way, int kRows, int kPanels>
HWY_NOINLINE void Blocks(const Product& product, int64_t row, int64_t blocks, Range panels,
                         Prefetcher& prefetcher) {
  for (; blocks > 0; --blocks, row += kRows) {
    const float* a[kRows];
    int64_t c[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Product::Row start = RowOf(product, row + r);
      a[r] = Opaque(product.a + start.a);
      c[r] = start.c;
    }
    for (int64_t panel = panels.lo; panel < panels.hi; panel += kPanels)
      Block<Way, kRows, kPanels>(product, a, c, row, panel, prefetcher);
  }
}

double RunBareMultiplyAdds(int64_t count) {
  constexpr int kVectors = kMostPanels * kVectorsPerPanel;
  constexpr int kSums = kMostRows<kMostPanels> * kVectors;
  static volatile float unknown = 0;
  const V factor = Splat(unknown);
  V sums[kMostRows<kMostPanels>][kVectors];
  ForEachSum(sums, [](V& sum, int /*r*/, int /*v*/) TALLY_LAMBDA { sum = Splat(unknown); });
  int64_t done = 0;
  for (; done < count; done += kSums) {
    ForEachSum(sums,
               [&](V& sum, int /*r*/, int /*v*/) TALLY_LAMBDA { sum = Fma(factor, factor, sum); });
  }
  ForEachSum(sums, [](V& sum, int /*r*/, int /*v*/) TALLY_LAMBDA { unknown = hn::GetLane(sum); });
  return 2.0 * kLanes * static_cast<double>(done);
}

// NOLINTEND(modernize-avoid-c-arrays)

template <typename Way, int kPanels, int kRows = kMostRows<kPanels>>
HWY_INLINE void BlocksOf(int64_t rows, const Product& product, int64_t row, int64_t blocks,
                         Range panels, Prefetcher& prefetcher) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return BlocksOf<Way, kPanels, kRows - 1>(rows, product, row, blocks, panels, prefetcher);
  }
  if (blocks > 0) Blocks<Way, kRows, kPanels>(product, row, blocks, panels, prefetcher);
}

// Does as many of the panels from `panel` as come in groups of this size, and then the rest.
template <typename Way, int kPanels = kMostPanels>
void Panels(const Product& product, int64_t panel, Prefetcher& prefetcher) {
  const int64_t end = kPanels > 1 ? product.columns / kPanel : CeilDiv(product.columns, kPanel);
  if (panel + kPanels <= end) {
    // Even blocks, since a block of few rows has too few sums to hide the latency of each.
    const int64_t blocks = CeilDiv(product.rows, kMostRows<kPanels>);
    const int64_t least = product.rows / blocks;
    const int64_t taller = product.rows % blocks;
    // The rows of a lone block are found once, for all its panels.
    const int64_t width = blocks == 1 ? (end - panel) / kPanels * kPanels : kPanels;
    for (; panel + width <= end; panel += width) {
      const Range panels{panel, panel + width};
      BlocksOf<Way, kPanels>(least + 1, product, 0, taller, panels, prefetcher);
      BlocksOf<Way, kPanels>(least, product, taller * (least + 1), blocks - taller, panels,
                             prefetcher);
    }
  }
  if constexpr (kPanels > 1) Panels<Way, kPanels / 2>(product, panel, prefetcher);
}

Prefetcher PrefetcherFor(const Product& product) {
  constexpr int64_t kLine = 64;
  int64_t steps = 0;
  for (const Product::Term& term : product.terms) steps += term.depth;
  if (product.ahead.empty() || steps == 0) return {reinterpret_cast<const char*>(&product), 0};
  steps *= CeilDiv(product.rows, kMostRows<kMostPanels>) *
           CeilDiv(product.columns, kMostPanels * kPanel);
  const int64_t bytes = std::ssize(product.ahead) * static_cast<int64_t>(sizeof(float));
  return {reinterpret_cast<const char*>(product.ahead.data()),
          std::min(kLine, CeilDiv(bytes, steps))};
}

void Multiply(const Product& product) {
  Prefetcher prefetcher = PrefetcherFor(product);
  if (product.factors == Factors::kFloats) return Panels<ByFloats>(product, 0, prefetcher);
#if HWY_TARGET == HWY_AVX3
  if (CurrentIsa() == Isa::kAvx512Bf16) return Panels<ByPairs>(product, 0, prefetcher);
#endif
  Panels<ByHalves>(product, 0, prefetcher);
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(Multiply);
HWY_EXPORT(RunBareMultiplyAdds);

void Multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(Multiply)(product); }

double RunBareMultiplyAdds(int64_t count) {
  return HWY_DYNAMIC_DISPATCH(RunBareMultiplyAdds)(count);
}

}  // namespace tally::cpu
#endif
