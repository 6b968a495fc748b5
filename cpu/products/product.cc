#include "cpu/products/product.h"

#include <algorithm>

// Highway compiles this file once for each instruction set that is worth it.
// clang-format off
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/products/product.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using D = hn::CappedTag<float, kPanel>;
constexpr int kLanes = hn::MaxLanes(D());
constexpr int kVectorsPerPanel = kPanel / kLanes;
// A block's sums must fit in the registers: 12 of AVX2's 16, or 24 of AVX-512's 32.
constexpr int kMostRows = kVectorsPerPanel <= 2 ? 6 : 2;
constexpr int kMostPanels = kVectorsPerPanel == 1 ? 4 : 1;

struct Prefetcher {
  const char* next;
  int64_t bytes_per_step;
};

// `row + distance`, hidden from the compiler. It would work out each vector's address beforehand
// and spill them all, which slows a shallow product.
template <typename Float>
HWY_INLINE Float* Walk(Float* row, int64_t distance) {
  row += distance;
  asm("" : "+r"(row));
  return row;
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a vector's alignment.
template <int kRows, int kPanels>
HWY_NOINLINE void Block(const Product& product, int64_t row, int64_t panel,
                        Prefetcher& prefetcher) {
  constexpr int kVectors = kPanels * kVectorsPerPanel;
  const D d;
  const int64_t a_row = product.a_row;
  const int64_t a_step = product.a_step;
  const int64_t b_step = product.b_step;
  const int64_t b_panel = product.b_panel;
  auto [ahead, ahead_step] = prefetcher;

  hn::Vec<D> sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const auto start = product.bias == nullptr
                           ? hn::Zero(d)
                           : hn::LoadU(d, product.bias + panel * kPanel + v * kLanes);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) sums[r][v] = start;
  }
  for (const Product::Term& term : product.terms) {
    const float* a = product.a + term.a + row * a_row;
    const float* b = product.b + term.b + panel * b_panel;
    for (int64_t left = product.depth; left > 0;
         --left, a += a_step, b += b_step, ahead += ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      hn::Vec<D> factors[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        factors[v] =
            hn::LoadU(d, b + v / kVectorsPerPanel * b_panel + v % kVectorsPerPanel * kLanes);
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const auto value = hn::Set(d, a[r * a_row]);
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(value, factors[v], sums[r][v]);
      }
    }
  }
  const int64_t c_row = product.c_row;
  const int64_t corner = row * c_row + panel * kPanel;
  for (const float* addend : product.addends) {
    addend += product.addends_at + corner;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r, addend = Walk(addend, c_row)) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] += hn::LoadU(d, addend + v * kLanes);
    }
  }
  if (product.rectifies) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = hn::IfThenZeroElse(sums[r][v] < hn::Zero(d), sums[r][v]);
    }
  }
  float* c = product.c + corner;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r, c = Walk(c, c_row)) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], d, c + v * kLanes);
  }
  prefetcher.next = ahead;
}
// NOLINTEND(modernize-avoid-c-arrays)

template <int kPanels, int kRows = kMostRows>
HWY_INLINE void BlockOf(int64_t rows, const Product& product, int64_t row, int64_t panel,
                        Prefetcher& prefetcher) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return BlockOf<kPanels, kRows - 1>(rows, product, row, panel, prefetcher);
  }
  Block<kRows, kPanels>(product, row, panel, prefetcher);
}

// Does as many of the panels from `panel` as come in groups of this size, and then the rest.
template <int kPanels>
void Panels(const Product& product, int64_t panel, Prefetcher& prefetcher) {
  // Even blocks, since a block of few rows has too few sums to hide the latency of each.
  const int64_t blocks = (product.rows + kMostRows - 1) / kMostRows;
  const int64_t least = product.rows / blocks;
  const int64_t taller = product.rows % blocks;
  for (; (panel + kPanels) * kPanel <= product.columns; panel += kPanels) {
    for (int64_t block = 0; block < blocks; ++block) {
      BlockOf<kPanels>(least + (block < taller ? 1 : 0), product,
                       block * least + std::min(block, taller), panel, prefetcher);
    }
  }
  if constexpr (kPanels > 1) Panels<kPanels / 2>(product, panel, prefetcher);
}

void MultiplyAll(const Product& product) {
  constexpr int64_t kLine = 64;
  Prefetcher prefetcher{reinterpret_cast<const char*>(product.a), 0};
  if (!product.ahead.empty() && !product.terms.empty()) {
    const int64_t blocks = (product.rows + kMostRows - 1) / kMostRows *
                           ((product.columns / kPanel + kMostPanels - 1) / kMostPanels);
    const int64_t steps = blocks * product.depth * std::ssize(product.terms);
    const int64_t bytes = std::ssize(product.ahead) * static_cast<int64_t>(sizeof(float));
    prefetcher = {reinterpret_cast<const char*>(product.ahead.data()),
                  std::min(kLine, (bytes + steps - 1) / steps)};
  }
  Panels<kMostPanels>(product, 0, prefetcher);
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(MultiplyAll);

void Multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(MultiplyAll)(product); }

}  // namespace tally::cpu
#endif
