#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "cuda/slice/lane_resources.h"
#include "cuda/slice/lane_tensors.h"
#include "model/executor.h"
#include "model/ops/settings.h"

namespace tally::cuda {

// Each has a CUDA graph of its own.
using Pass = SliceKind;

// What ties a lane's ops to the slice at hand.
struct LaneSlice {
  // Once the loss has written `scores` on the GPU: sends so many to the host, and says so.
  void Finish(Stream& stream, int64_t count) const {
    scores.Download(stream, count);
    stream.Record(scored);
  }

  Reserved arguments;  // SliceArguments.
  Reserved outputs;    // In evaluation the loss leaves them here, as floats.
  Mirrored<Score> scores;
  Event scored;           // Follows the last use of the batch and the weights.
  Reserved row_gradient;  // Floats, for all of the batch's `rows`. Null if it has none.
};

struct OpSpec : CallSpec<Reserved> {
  LaneResources& resources;
  LaneTensors& tensors;
  const LaneSlice& slice;
  const CompileOptions& options;
  Type type;  // Of all arrays of floats,
  // but that the last layer may give the loss floats.
  Type x_type;
  Type y_type;
};

// Queues an op's work on its lane's stream. That is captured and then replayed, so it may depend on
// nothing but the GPU's memory, and it neither allocates nor waits.
class Operator : public OpKernel<Pass> {
 public:
  explicit Operator(OpSpec spec) : spec_(std::move(spec)) {}

  // Whether it has had to do without a library.
  bool is_slow() const { return is_slow_; }

 protected:
  // A product of matrices: cuBLAS's if it can, and otherwise ours.
  struct Multiplier {
    MatrixProduct product;
    const MatrixPlan* plan;
  };
  Multiplier PlanProduct(MatrixProduct product);
  void Multiply(const Multiplier& multiplier, const MatrixArrays& arrays) const;
  void NoteSlow() { is_slow_ = true; }

  const OpSpec& spec() const { return spec_; }
  const GraphNode& node() const { return *spec_.node; }
  LaneResources& resources() const { return spec_.resources; }
  LaneTensors& tensors() const { return spec_.tensors; }
  const SliceArguments* arguments() const { return spec_.slice.arguments.get<SliceArguments>(); }
  void Launch(const Kernel& kernel) const { resources().stream().Launch(kernel); }

  Numbers NumbersOf(Reserved array) const { return {array.get(), spec_.type}; }
  // Where number `i` of such an array is.
  void* At(Reserved array, int64_t i) const {
    return array.get<std::byte>() + i * BytesOf(spec_.type);
  }
  int OutputSize() const { return static_cast<int>(spec_.examples * spec_.out.size()); }
  Extent OutputExtent() const { return Extent::Of(spec_.type, OutputSize()); }
  // Of the output's size. Unless they are one array, or `to` is null.
  void CopyValue(Reserved from, Reserved to) const;

 private:
  OpSpec spec_;
  bool is_slow_ = false;
};

using OperatorPtr = std::unique_ptr<Operator>;

struct OperatorEntry {
  OperatorPtr (*plan)(const OpSpec& spec);
  // Whether backward can add to a tensor's gradient that a later node has begun.
  bool adds_to_tensors = false;
  bool adds_to_dx = false;  // The same for its first input's.
  bool needs_fp32 = false;  // Its arrays of floats cannot be bfloat16.
};
using OperatorTable = std::map<std::string_view, OperatorEntry>;  // By op.

template <typename Own>
OperatorPtr Make(const OpSpec& spec) {
  return std::make_unique<Own>(spec);
}

// Those of each file in this folder.
OperatorTable AttentionOperators();
OperatorTable ElementwiseOperators();
OperatorTable InputOperators();
OperatorTable LossOperators();
OperatorTable MapOperators();
OperatorTable MoveOperators();
OperatorTable NormOperators();
OperatorTable PoolOperators();
OperatorTable ProductOperators();
OperatorTable RowOperators();

// From all of them. The op must have one.
const OperatorEntry& OperatorOf(const GraphNode& node);

// The kernels of a function. `kept` is the input if the function
// needs that, and otherwise the output.
Kernel ActivationKernel(Activation function, Extent extent, const void* x, void* y);
Kernel ActivationBackwardKernel(Activation function, Extent extent, const void* kept,
                                const void* dy, void* dx);

}  // namespace tally::cuda
