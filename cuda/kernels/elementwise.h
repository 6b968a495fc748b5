#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "cuda/kernels/block.h"
#include "cuda/kernels/pack.h"

// Kernels with a thread for each number, or pack, that they write. Those with packs may work in
// place.
namespace tally::cuda {

// A whole array, in packs.
struct Extent {
  Format format;
  int packs;

  static Extent Of(Type type, int64_t size) {
    const Format format = Format::For(type, size);
    return {format, static_cast<int>(size / format.width)};
  }
  int blocks() const { return BlocksFor(packs); }
};

struct Sum : Extent {
  const void* left;
  const void* right;
  void* to;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(packs, [&](int i) {
      const P a = P::Load(left, i);
      const P b = P::Load(right, i);
      P::Of([&](int k) { return a[k] + b[k]; }).Store(to, i);
    });
  }
};

struct MultiplyEach : Extent {
  const void* left;
  const void* right;
  void* to;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(packs, [&](int i) {
      const P a = P::Load(left, i);
      const P b = P::Load(right, i);
      P::Of([&](int k) { return a[k] * b[k]; }).Store(to, i);
    });
  }
};

// Copies matrices, perhaps to another type. `rows` and `columns` are as they come out.
struct Transpose {
  int size;
  int rows;
  int columns;
  Numbers from;
  Numbers to;

  int blocks() const { return BlocksFor(size); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) { to.Set(i, from[BeforeTransposing(i, rows, columns)]); });
  }
};

// All but Gelu and Gated differentiate from the output, so forward may overwrite the input.
struct Relu {
  float slope = 0;

  TALLY_HOST_DEVICE float Forward(float x) const { return x < 0 ? slope * x : x; }  // NaN stays.
  TALLY_HOST_DEVICE float Backward(float y, float dy) const { return y > 0 ? dy : slope * dy; }
};

struct Gelu {
  TALLY_HOST_DEVICE static float Below(float x) {
    return 0.5F * (1 + std::erf(x / std::numbers::sqrt2_v<float>));
  }
  TALLY_HOST_DEVICE static float Forward(float x) { return x * Below(x); }
  TALLY_HOST_DEVICE static float Backward(float x, float dy) {
    constexpr float kPeak = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
    return dy * (Below(x) + x * kPeak * std::exp(-0.5F * x * x));
  }
};

struct Tanh {
  TALLY_HOST_DEVICE static float Forward(float x) { return std::tanh(x); }
  TALLY_HOST_DEVICE static float Backward(float y, float dy) { return dy * (1 - y * y); }
};

struct Sigmoid {
  TALLY_HOST_DEVICE static float Forward(float x) { return 1 / (1 + std::exp(-x)); }
  TALLY_HOST_DEVICE static float Backward(float y, float dy) { return dy * y * (1 - y); }
};

// x times the sigmoid of x (linear + cubic x²).
struct Gated {
  static Gated Silu() { return {1, 0}; }
  static Gated GeluByTanh() {
    constexpr float kLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    return {kLinear, 0.044715F * kLinear};
  }

  TALLY_HOST_DEVICE float Gate(float x) const {
    return Sigmoid::Forward(x * (linear + cubic * x * x));
  }
  TALLY_HOST_DEVICE float Forward(float x) const { return x * Gate(x); }
  TALLY_HOST_DEVICE float Backward(float x, float dy) const {
    const float gate = Gate(x);
    return dy * (gate + gate * (1 - gate) * x * (linear + 3 * cubic * x * x));
  }

  float linear = 1;
  float cubic = 0;
};

template <typename Function>
struct Activate : Extent {
  const void* x;
  void* y;
  Function function;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(packs, [&](int i) {
      const P in = P::Load(x, i);
      P::Of([&](int k) { return function.Forward(in[k]); }).Store(y, i);
    });
  }
};

template <typename Function>
struct ActivateBackward : Extent {
  const void* kept;  // The output, or the input.
  const void* dy;
  void* dx;
  Function function;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(packs, [&](int i) {
      const P at = P::Load(kept, i);
      const P by = P::Load(dy, i);
      P::Of([&](int k) { return function.Backward(at[k], by[k]); }).Store(dx, i);
    });
  }
};

// For a product whose library cannot do these itself.
struct AddBiasAndRelu {
  int size;
  int channels;
  Numbers bias;  // May be null.
  bool relu;
  Numbers y;

  int blocks() const { return BlocksFor(size); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      const float sum = bias.data == nullptr ? y[i] : y[i] + bias[i % channels];
      y.Set(i, relu ? Relu().Forward(sum) : sum);
    });
  }
};

}  // namespace tally::cuda
