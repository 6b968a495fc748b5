// `map` works in tiles: it copies each operand that is not contiguous into one, and then runs a
// plain loop.

#include "cpu/vectors/maps.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "common/numbers/vector_add.h"
#include "cpu/ops/families.h"
#include "cpu/scratch.h"
#include "model/ops/mapping.h"

namespace tally::cpu {
namespace {

constexpr int64_t kTile = 1024;

// Calls `visit(done, place, length)` for each run along the innermost dimension, among so many of
// its numbers from `first`.
template <typename Visit>
void ForEachRun(const Strided& strided, int64_t first, int64_t count, const Visit& visit) {
  const int last = strided.rank - 1;
  std::array<int64_t, Strided::kMaxRank> index{};
  int64_t place = strided.offset;
  for (int axis = last; axis >= 0; first /= strided.sizes[axis--]) {
    index[axis] = first % strided.sizes[axis];
    place += index[axis] * strided.strides[axis];
  }
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(strided.sizes[last] - index[last], count - done);
    visit(done, place, length);
    done += length;
    place -= std::exchange(index[last], 0) * strided.strides[last];
    for (int axis = last - 1; axis >= 0; index[axis--] = 0) {
      place += strided.strides[axis];
      if (++index[axis] < strided.sizes[axis]) break;
      place -= strided.sizes[axis] * strided.strides[axis];
    }
  }
}

template <typename From, typename To>
void Collect(const From* array, const Strided& strided, int64_t first, int64_t count, To* to) {
  const int64_t stride = strided.strides[strided.rank - 1];
  ForEachRun(strided, first, count, [=](int64_t done, int64_t place, int64_t length) {
    if (stride == 0) {
      std::fill_n(to + done, length, Converted<To>(array[place]));
    } else if (stride == 1 && std::is_same_v<From, To>) {
      std::copy_n(reinterpret_cast<const To*>(array) + place, length, to + done);
    } else {
      for (int64_t i = 0; i < length; ++i) to[done + i] = Converted<To>(array[place + i * stride]);
    }
  });
}

void ForEachTile(int64_t size, absl::FunctionRef<void(int64_t at, int64_t size)> visit) {
  ForEachPiece(size, [&](int64_t first, int64_t count) {
    for (int64_t at = first; at < first + count; at += kTile)
      visit(at, std::min(kTile, first + count - at));
  });
}

class Map final : public Kernel {
 public:
  explicit Map(const OpSpec& spec)
      : spec_(spec),
        map_(Mapping::Of(*spec.node, spec.examples)),
        y_{spec.outputs[0], spec.node->out[0].element} {
    for (int i = 0; i < std::ssize(spec.inputs); ++i) summations_.push_back(map_.SummationOf(i));
  }

  void Forward(const Pass& /*pass*/) override {
    ForEachTile(map_.size, [&](int64_t at, int64_t size) {
      map_.is_of_floats ? MapFloats(at, size) : MapIntegers(at, size);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    for (int i = 0; i < std::ssize(spec_.inputs); ++i) {
      if (spec_.input_gradients[i] != nullptr) Differentiate(i, i == 0 && spec_.adds_to_dx);
    }
  }

 private:
  // NOLINTBEGIN(cppcoreguidelines-pro-type-member-init)
  template <typename T>
  using Tiles = std::array<std::array<T, kTile>, kMostOperands>;

  // They stay where they lie, if they can.
  template <typename T>
  const T* Read(int operand, int64_t at, int64_t size, T* tile) const {
    const Strided& strided = map_.operands[operand];
    const auto read = [&]<typename From>(const From* array) -> const T* {
      if constexpr (std::is_same_v<From, T>) {
        if (strided.is_contiguous()) return array + strided.offset + at;
      }
      Collect(array, strided, at, size, tile);
      return tile;
    };
    const void* array = spec_.inputs[operand];
    const ScalarType element = spec_.node->in[operand].element;
    if (element == ScalarType::kFloat) return read(static_cast<const float*>(array));
    if (element == ScalarType::kBool) return read(static_cast<const bool*>(array));
    return read(static_cast<const int64_t*>(array));
  }

  // The first `count` operands. Each of the others is `rest`, or else the first.
  template <typename T>
  std::array<const T*, kMostOperands> ReadAll(int count, int64_t at, int64_t size, Tiles<T>& tiles,
                                              const T* rest = nullptr) const {
    std::array<const T*, kMostOperands> x{rest};
    for (int i = 0; i < kMostOperands; ++i)
      x[i] = i < count ? Read(i, at, size, tiles[i].data()) : x[0];
    return x;
  }

  void MapFloats(int64_t at, int64_t size) const {
    Tiles<float> tiles;
    const bool gives_floats = y_.element == ScalarType::kFloat;
    float* y = gives_floats ? spec_.y + at : tiles[0].data();
    if (map_.function > MapFunction::kDetach) {
      MapEach(map_.function, ReadAll(OperandsOf(map_.function), at, size, tiles), size, y);
    } else if (const float* x = Read(0, at, size, y); x != y) {
      std::copy_n(x, size, y);
    }
    for (int64_t i = 0; !gives_floats && i < size; ++i) y_.Set(at + i, y[i]);
  }

  void MapIntegers(int64_t at, int64_t size) const {
    Tiles<int64_t> tiles;
    const auto [a, b, c] = ReadAll(OperandsOf(map_.function), at, size, tiles);
    for (int64_t i = 0; i < size; ++i) y_.Set(at + i, Apply(map_.function, a[i], b[i], c[i]));
  }

  // The operand's gradient at each place.
  void WriteGradients(int operand, float* to) const {
    ForEachTile(map_.size, [&](int64_t at, int64_t size) {
      Tiles<float> tiles;
      const float* dy = spec_.dy + at;
      MapGradient(map_.function, operand,
                  ReadAll(OperandsOfDerivative(map_.function), at, size, tiles, dy), dy, size,
                  to + at);
    });
  }
  // NOLINTEND(cppcoreguidelines-pro-type-member-init)

  void Differentiate(int operand, bool adds) const {
    const auto& [sums, places, fills_array] = summations_[operand];
    float* dx = spec_.input_gradients[operand];
    const bool is_passed = PassesGradient(map_.function, operand);
    if (sums.empty() && fills_array && places.is_contiguous() && !adds)
      return is_passed ? CopyArray(spec_.dy, map_.size, dx) : WriteGradients(operand, dx);

    const Scratch each(is_passed ? 0 : map_.size);
    if (!is_passed) WriteGradients(operand, each.data());
    const float* gradient = is_passed ? spec_.dy : each.data();
    // Each sum is at most half as long as the one before.
    const Scratch summed(sums.empty() ? 0 : 2 * sums[0].count());
    for (float* to = summed.data(); const Lines& lines : sums) {
      SumLines(lines, gradient, to);
      gradient = std::exchange(to, to + lines.count());
    }
    if (!adds && !fills_array) ZeroArray(map_.array_sizes[operand], dx);
    Place(gradient, places, adds, dx);
  }

  static void Place(const float* from, const Strided& places, bool adds, float* to) {
    const int64_t stride = places.strides[places.rank - 1];
    ForEachPiece(places.count(), [&](int64_t at, int64_t size) {
      ForEachRun(places, at, size, [=](int64_t done, int64_t place, int64_t length) {
        const float* own = from + at + done;
        if (stride == 1 && adds) return VectorAdd(to + place, own, length, to + place);
        if (stride == 1) return static_cast<void>(std::copy_n(own, length, to + place));
        for (int64_t i = 0; i < length; ++i, place += stride)
          to[place] = adds ? to[place] + own[i] : own[i];
      });
    });
  }

  OpSpec spec_;
  Mapping map_;
  Scalars y_;
  std::vector<Mapping::Summation> summations_;  // By operand.
};

}  // namespace

KernelTable MapKernels() { return {{"map", {.plan = Make<Map>, .adds_to_dx = true}}}; }

}  // namespace tally::cpu
