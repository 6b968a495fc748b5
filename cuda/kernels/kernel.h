#pragma once

#include <type_traits>
#include <variant>

#include "cuda/kernels/attention.h"
#include "cuda/kernels/block.h"
#include "cuda/kernels/convolution.h"
#include "cuda/kernels/elementwise.h"
#include "cuda/kernels/flat_vectors.h"
#include "cuda/kernels/maps.h"
#include "cuda/kernels/matrices.h"
#include "cuda/kernels/moves.h"
#include "cuda/kernels/norm.h"
#include "cuda/kernels/pooling.h"
#include "cuda/kernels/rows.h"
#include "cuda/kernels/slice.h"

namespace tally::cuda {

// The variant that has the alternatives of two.
template <typename... Left, typename... Right>
std::variant<Left..., Right...> Join(std::variant<Left...>, std::variant<Right...>);

// A kernel is a struct of its arguments, with `blocks()` and a `Run(Block)` for each of those. If
// it has a `format`, Run is a template on that Pack. No block reads what another writes, so their
// order changes no bit, and they can run on a GPU or in a loop on the host.
using Kernel = decltype(Join(
    Join(RowKernel(), MapKernel()),
    std::variant<ReadInputs, ReadWeights, WriteGradients, ScoreExamples,                 //
                 Sum, MultiplyEach, Transpose, AddBiasAndRelu, Drop,                     //
                 Activate<Relu>, ActivateBackward<Relu>,                                 //
                 Activate<Tanh>, ActivateBackward<Tanh>,                                 //
                 Activate<Sigmoid>, ActivateBackward<Sigmoid>,                           //
                 Activate<Gelu>, ActivateBackward<Gelu>,                                 //
                 Activate<Gated>, ActivateBackward<Gated>,                               //
                 SumValues, MeasureBatch, LoadRunningMoments, MeasureGroups, Normalize,  //
                 SumGradients, AffineGradients, MeasureCorrection, NormalizeBackward,    //
                 TakeMax, TakeMaxBackward, Average, AverageBackward,                     //
                 Convolve, ConvolveToInput, ConvolveToFilter, MultiplyMatrices,          //
                 ReadTokens, MoveRows, MarkTokens, LookUp, LinkTokens, LookUpBackward,   //
                 CopyRuns, SelectRow, SplitHeads, JoinHeads, ShareKeys,                  //
                 SumNodes, UpdateSegments, SumSquares>()));

// A kernel whose Pack has been chosen.
template <typename Body, typename P>
struct WithPack : Body {
  TALLY_HOST_DEVICE void Run(Block block) const { Body::template Run<P>(block); }
};

// Calls `use` with a struct that has a plain Run.
template <typename Use>
auto VisitKernel(const Kernel& kernel, const Use& use) {
  return std::visit(
      [&]<typename Body>(const Body& body) {
        if constexpr (requires { body.format; }) {
          return body.format.Visit(
              [&]<typename P>(P /*pack*/) { return use(WithPack<Body, P>{body}); });
        } else {
          return use(body);
        }
      },
      kernel);
}

inline void RunOnHost(const Kernel& kernel, bool backwards) {
  VisitKernel(kernel, [&](const auto& body) {
    const int blocks = body.blocks();
    for (int i = 0; i < blocks; ++i) body.Run(Block(backwards ? blocks - 1 - i : i, backwards));
  });
}

}  // namespace tally::cuda
