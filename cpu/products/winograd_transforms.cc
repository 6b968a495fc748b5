#include "cpu/products/winograd_transforms.h"

#include <limits>
#include <type_traits>

#include "cpu/products/winograd_matrices.h"

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/products/winograd_transforms.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

// Channels come in groups, so only AVX-512 can have any left over, and then half a vector. The
// planes have room for a whole one.
template <typename Visit>
HWY_INLINE void ForEachVectorOf(Range channels, const Visit& visit) {
  int64_t at = channels.lo;
  for (; at + kLanes <= channels.hi; at += kLanes) visit(WholeVector{at});
  if constexpr (kLanes > kChannelGroup) {
    if (at < channels.hi) visit(PartialVector{at, kChannelGroup});
  }
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a vector's alignment.

// A sum of multiples. Once loops are unrolled the factors are constants, and the tests fold away.
struct Terms {
  HWY_INLINE void Add(float factor, V value) {
    if (factor == 0) return;
    if (empty) {
      sum = factor == 1 ? value : Splat(factor) * value;
    } else {
      sum = factor == 1 ? sum + value : Fma(Splat(factor), value, sum);
    }
    empty = false;
  }

  V sum;
  bool empty = true;
};

// Multiplies by a PointMatrix.
template <const auto& kMatrix>
struct ByMatrix {
  static constexpr int kOut = kMatrix.size();
  static constexpr int kIn = kMatrix[0].size();

  static HWY_INLINE void Apply(const V* in, V* out) {
    Terms first{hn::Zero(D())};
    Terms last{hn::Zero(D())};
#pragma GCC unroll 8
    for (int j = 0; j < kIn; ++j) {
      first.Add(kMatrix[0][j], in[j]);
      last.Add(kMatrix[kOut - 1][j], in[j]);
    }
    out[0] = first.sum;
    out[kOut - 1] = last.sum;
#pragma GCC unroll 8
    for (int i = 1; i < kOut - 1; i += 2) {
      Terms even{hn::Zero(D())};
      Terms odd{hn::Zero(D())};
#pragma GCC unroll 8
      for (int j = 0; j < kIn; ++j) (j % 2 == 0 ? even : odd).Add(kMatrix[i][j], in[j]);
      out[i] = even.sum + odd.sum;
      out[i + 1] = even.sum - odd.sum;
    }
  }
};

// Multiplies by its transpose.
template <const auto& kMatrix>
struct ByTranspose {
  static constexpr int kIn = kMatrix.size();
  static constexpr int kOut = kMatrix[0].size();

  static HWY_INLINE void Apply(const V* in, V* out) {
#pragma GCC unroll 8
    for (int j = 0; j < kOut; ++j) {
      Terms terms{hn::Zero(D())};
      terms.Add(kMatrix[0][j], in[0]);
      terms.Add(kMatrix[kIn - 1][j], in[kIn - 1]);
#pragma GCC unroll 8
      for (int i = 1; i < kIn - 1; i += 2)
        terms.Add(kMatrix[i][j], j % 2 == 0 ? in[i] + in[i + 1] : in[i] - in[i + 1]);
      out[j] = terms.sum;
    }
  }
};

// Transforms a square of vectors on both sides. `load` and `store` take a place in it, row by row.
template <typename Line, typename Load, typename Store>
HWY_INLINE void Square(const Load& load, const Store& store) {
  V half[Line::kOut][Line::kIn];
  V in[Line::kIn];
  V out[Line::kOut];
#pragma GCC unroll 1
  for (int j = 0; j < Line::kIn; ++j) {
#pragma GCC unroll 8
    for (int i = 0; i < Line::kIn; ++i) in[i] = load(i * Line::kIn + j);
    Line::Apply(in, out);
#pragma GCC unroll 8
    for (int i = 0; i < Line::kOut; ++i) half[i][j] = out[i];
  }
#pragma GCC unroll 1
  for (int i = 0; i < Line::kOut; ++i) {
    Line::Apply(half[i], out);
#pragma GCC unroll 8
    for (int j = 0; j < Line::kOut; ++j) store(i * Line::kOut + j, out[j]);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

// Calls `visit(tile, where the tile's pixels are, vector)` for each vector of
// the images' chosen channels.
template <int kSide, typename Pixel, typename Visit>
HWY_INLINE void ForEachTile(const Tiling& tiling, Range tiles, const Images& images, Pixel* outside,
                            const Visit& visit) {
  const auto [data, height, width, channels, padding, chosen] = images;
  std::array<Pixel*, static_cast<size_t>(kSide) * kSide> pixels;
  for (int64_t tile = tiles.lo; tile < tiles.hi; ++tile) {
    const int64_t top = tile / tiling.columns % tiling.rows * kTile - padding[0];
    const int64_t left = tile % tiling.columns * kTile - padding[1];
    const int64_t corner = (tile / (tiling.columns * tiling.rows) * height + top) * width + left;
    for (int i = 0; i < kSide; ++i) {
      const bool has_row = Range{0, height}.Contains(top + i);
#pragma GCC unroll 8
      for (int j = 0; j < kSide; ++j) {
        const bool is_inside = has_row && Range{0, width}.Contains(left + j);
        pixels[i * kSide + j] = is_inside ? data + (corner + i * width + j) * channels : outside;
      }
    }
    ForEachVectorOf(chosen, [&](auto vector) TALLY_LAMBDA { visit(tile, pixels, vector); });
  }
}

template <typename Line>
void ToPlanes(const Tiling& tiling, Range tiles, const Images& images, const float* zeros,
              const Planes planes) {
  ForEachTile<Line::kIn>(
      tiling, tiles, images, zeros,
      [planes](int64_t tile, const auto& pixels, auto vector) TALLY_LAMBDA {
        float* to = planes.data + (tile - planes.first_row) * planes.row + vector.at;
        Square<Line>([&](int at) HWY_ATTR { return vector.Load(pixels[at]); },
                     [&](int at, V value)
                         HWY_ATTR { hn::StoreU(value, D(), to + at * planes.plane); });
      });
}

// `finish(value, pixel, vector)` gives what is to be stored there.
template <typename Line, typename Finish>
void FromPlanes(const Tiling& tiling, Range tiles, const Planes planes, const Images& images,
                float* waste, const Finish finish) {
  ForEachTile<Line::kOut>(
      tiling, tiles, images, waste,
      [planes, finish](int64_t tile, const auto& pixels, auto vector) TALLY_LAMBDA {
        const float* from = planes.data + (tile - planes.first_row) * planes.row + vector.at;
        Square<Line>([&](int at) HWY_ATTR { return hn::LoadU(D(), from + at * planes.plane); },
                     [&](int at, V value)
                         HWY_ATTR { vector.Store(finish(value, pixels[at], vector), pixels[at]); });
      });
}

// Calls `work` with the kernel's size as a constant.
template <typename Work>
HWY_INLINE void WithKernel(int kernel, const Work& work) {
  kernel == 3 ? work(std::integral_constant<int, 3>()) : work(std::integral_constant<int, 5>());
}

void Input(const Tiling& tiling, Range tiles, const Images& x, const float* zeros,
           const Planes& planes) {
  WithKernel(tiling.kernel, [&](auto kernel) HWY_ATTR {
    ToPlanes<ByMatrix<kInputMatrix<kernel>>>(tiling, tiles, x, zeros, planes);
  });
}

void OutputGradient(const Tiling& tiling, Range tiles, const Images& dy, const float* zeros,
                    const Planes& planes) {
  WithKernel(tiling.kernel, [&](auto kernel) HWY_ATTR {
    ToPlanes<ByMatrix<kOutputMatrix<kernel>>>(tiling, tiles, dy, zeros, planes);
  });
}

void Output(const Tiling& tiling, Range tiles, const Planes& planes, const float* bias,
            bool rectifies, const Images& y, float* waste) {
  const V floor = hn::Set(D(), rectifies ? 0 : -std::numeric_limits<float>::infinity());
  const auto finish = [bias, floor](V value, const float* /*pixel*/, auto vector) TALLY_LAMBDA {
    value += vector.Load(bias);
    return hn::IfThenElse(value < floor, floor, value);  // A NaN stays.
  };
  WithKernel(tiling.kernel, [&](auto kernel) HWY_ATTR {
    FromPlanes<ByTranspose<kOutputMatrix<kernel>>>(tiling, tiles, planes, y, waste, finish);
  });
}

void InputGradient(const Tiling& tiling, Range tiles, const Planes& planes, const Images& dx,
                   float* waste) {
  const auto add = [](V value, const float* pixel, auto vector)
                       HWY_ATTR { return value + vector.Load(pixel); };
  WithKernel(tiling.kernel, [&](auto kernel) HWY_ATTR {
    FromPlanes<ByTranspose<kInputMatrix<kernel>>>(tiling, tiles, planes, dx, waste, add);
  });
}

void Filters(int kernel_size, const float* taps, int64_t size, const Planes& planes) {
  WithKernel(kernel_size, [=](auto kernel) HWY_ATTR {
    for (int64_t i = 0; i < size; i += kLanes) {
      Square<ByMatrix<kFilterMatrix<kernel>>>(
          [&](int at) HWY_ATTR { return hn::LoadU(D(), taps + at * size + i); },
          [&](int at, V value)
              HWY_ATTR { hn::StoreU(value, D(), planes.data + at * planes.plane + i); });
    }
  });
}

void FilterGradients(int kernel_size, const Planes& planes, int64_t size, bool add, float* taps) {
  WithKernel(kernel_size, [=](auto kernel) HWY_ATTR {
    ForEachVectorOf({0, size}, [&](auto vector) TALLY_LAMBDA {
      const float* from = planes.data + vector.at;
      Square<ByTranspose<kFilterMatrix<kernel>>>(
          [&](int at) HWY_ATTR { return hn::LoadU(D(), from + at * planes.plane); },
          [&](int at, V value) HWY_ATTR {
            float* to = taps + at * size;
            vector.Store(add ? vector.Load(to) + value : value, to);
          });
    });
  });
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(Input);
HWY_EXPORT(OutputGradient);
HWY_EXPORT(Output);
HWY_EXPORT(InputGradient);
HWY_EXPORT(Filters);
HWY_EXPORT(FilterGradients);

void InputToPlanes(const Tiling& tiling, Range tiles, const Images& x, const float* zeros,
                   const Planes& planes) {
  HWY_DYNAMIC_DISPATCH(Input)(tiling, tiles, x, zeros, planes);
}

void OutputGradientToPlanes(const Tiling& tiling, Range tiles, const Images& dy, const float* zeros,
                            const Planes& planes) {
  HWY_DYNAMIC_DISPATCH(OutputGradient)(tiling, tiles, dy, zeros, planes);
}

void PlanesToOutput(const Tiling& tiling, Range tiles, const Planes& planes, const float* bias,
                    bool rectifies, const Images& y, float* waste) {
  HWY_DYNAMIC_DISPATCH(Output)(tiling, tiles, planes, bias, rectifies, y, waste);
}

void PlanesToInputGradient(const Tiling& tiling, Range tiles, const Planes& planes,
                           const Images& dx, float* waste) {
  HWY_DYNAMIC_DISPATCH(InputGradient)(tiling, tiles, planes, dx, waste);
}

void FiltersToPlanes(int kernel, const float* taps, int64_t size, const Planes& planes) {
  HWY_DYNAMIC_DISPATCH(Filters)(kernel, taps, size, planes);
}

void PlanesToFilterGradients(int kernel, const Planes& planes, int64_t size, bool add,
                             float* taps) {
  HWY_DYNAMIC_DISPATCH(FilterGradients)(kernel, planes, size, add, taps);
}

}  // namespace tally::cpu
#endif
