#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "cuda/kernels/block.h"
#include "cuda/kernels/pack.h"
#include "model/ops/axis.h"

// Kernels with a thread for each pack that they write. Backward gathers from the outputs, since
// scattering would need atomic additions where windows overlap.
namespace tally::cuda {

struct Pooling {
  Format format;
  int examples;
  int packs;  // In a pixel.
  Axis rows;
  Axis columns;

  struct Pixel {
    int row;
    int column;
    int position;  // Of the pack.
  };

  int output_blocks() const { return BlocksFor(examples * rows.outputs * columns.outputs * packs); }
  int input_blocks() const { return BlocksFor(examples * rows.inputs * columns.inputs * packs); }

  // Calls `work(output, under)` for each of the block's outputs. `under(visit)` calls `visit` with
  // each input in its window.
  template <typename Work>
  TALLY_HOST_DEVICE void ForOutputs(Block block, const Work& work) const {
    ForPixels(block, rows.outputs, columns.outputs, [&](Pixel own, int example, int pack) {
      work(own, [&](const auto& visit) {
        Scan(rows.InputsUnder(own.row), columns.InputsUnder(own.column), example * rows.inputs,
             columns.inputs, pack, visit);
      });
    });
  }
  // The other way round.
  template <typename Work>
  TALLY_HOST_DEVICE void ForInputs(Block block, const Work& work) const {
    ForPixels(block, rows.inputs, columns.inputs, [&](Pixel own, int example, int pack) {
      work(own, [&](const auto& visit) {
        Scan(rows.OutputsOver(own.row), columns.OutputsOver(own.column), example * rows.outputs,
             columns.outputs, pack, visit);
      });
    });
  }

  TALLY_HOST_DEVICE float AreaAt(Pixel output) const {
    return rows.Length(output.row) * columns.Length(output.column);
  }

 private:
  template <typename Work>
  TALLY_HOST_DEVICE void ForPixels(Block block, int height, int width, const Work& work) const {
    block.ForIndices(examples * height * width * packs, [&](int i) {
      const int line = i / packs / width;
      work(Pixel{line % height, i / packs % width, i}, line / height, i % packs);
    });
  }

  template <typename Visit>
  TALLY_HOST_DEVICE void Scan(Axis::Span down, Axis::Span across, int first_line, int width,
                              int pack, const Visit& visit) const {
    for (int row = down.lo; row < down.hi; ++row) {
      for (int column = across.lo; column < across.hi; ++column) {
        visit(Pixel{row, column, ((first_line + row) * width + column) * packs + pack});
      }
    }
  }
};

// For each number of an output's pack, the position of the input pack that it came from.
template <typename P>
struct alignas(P::kWidth == 1 ? 4 : 16) Winners : std::array<int32_t, P::kWidth> {};

// As in PyTorch, the first of equals wins, and NaN beats any number.
struct TakeMax : Pooling {
  const void* x;
  void* y;
  void* winners;

  int blocks() const { return output_blocks(); }
  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    ForOutputs(block, [&](Pixel output, const auto& under) {
      P most{};
      Winners<P> won{};
      bool first = true;
      under([&](Pixel input) {
        const P values = P::Load(x, input.position);
        for (int k = 0; k < P::kWidth; ++k) {
          if (first || values[k] > most[k] || std::isnan(values[k])) {
            most[k] = values[k];
            won[k] = input.position;
          }
        }
        first = false;
      });
      most.Store(y, output.position);
      static_cast<Winners<P>*>(winners)[output.position] = won;
    });
  }
};

struct TakeMaxBackward : Pooling {
  const void* winners;
  const void* dy;
  void* dx;

  int blocks() const { return input_blocks(); }
  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    ForInputs(block, [&](Pixel input, const auto& over) {
      P sum{};
      over([&](Pixel output) {
        const Winners<P> won = static_cast<const Winners<P>*>(winners)[output.position];
        const P by = P::Load(dy, output.position);
        for (int k = 0; k < P::kWidth; ++k) sum[k] += won[k] == input.position ? by[k] : 0;
      });
      sum.Store(dx, input.position);
    });
  }
};

struct Average : Pooling {
  const void* x;
  void* y;

  int blocks() const { return output_blocks(); }
  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    ForOutputs(block, [&](Pixel output, const auto& under) {
      P sum{};
      under([&](Pixel input) {
        const P values = P::Load(x, input.position);
        for (int k = 0; k < P::kWidth; ++k) sum[k] += values[k];
      });
      const float area = AreaAt(output);
      P::Of([&](int k) { return sum[k] / area; }).Store(y, output.position);
    });
  }
};

struct AverageBackward : Pooling {
  const void* dy;
  void* dx;

  int blocks() const { return input_blocks(); }
  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    ForInputs(block, [&](Pixel input, const auto& over) {
      P sum{};
      over([&](Pixel output) {
        const P by = P::Load(dy, output.position);
        const float area = AreaAt(output);
        for (int k = 0; k < P::kWidth; ++k) sum[k] += by[k] / area;
      });
      sum.Store(dx, input.position);
    });
  }
};

}  // namespace tally::cuda
