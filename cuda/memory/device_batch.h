#pragma once

#include <cstdint>

#include "common/numbers/batch.h"
#include "cuda/stream.h"
#include "model/graph.h"

namespace tally::cuda {

// Room for a batch in pinned memory and on one GPU: its inputs and then its targets, so that one
// copy moves both. Each call waits for its own work, and for no other.
class DeviceBatch final : public StagedBatch {
 public:
  struct Shape {
    int64_t examples;  // At the most.
    int64_t numbers;   // Of one example's input and target, at the most.

    static Shape Of(const Graph& graph, int64_t examples) {
      return {examples, graph.values[0].dims.size() + graph.outputs()};
    }
  };

  DeviceBatch(const Gpu& gpu, Shape shape)
      : floats_(gpu, shape.examples * shape.numbers), stream_(gpu) {}

  // Copies a batch to the pinned memory.
  void Fill(const Batch& batch);
  // Copies what `source`, which may be this one, has in its pinned memory to this one's GPU.
  void Upload(const DeviceBatch& source);

  bool IsOn(const Gpu& gpu) const { return uploaded_ && gpu.ordinal() == stream_.gpu().ordinal(); }
  void PointTo(SliceArguments& arguments) const;

 private:
  struct Contents {
    int64_t inputs = 0;
    int64_t labels = 0;
    int64_t values = 0;
  };

  Mirrored<float> floats_;
  Stream stream_;
  Contents contents_;
  bool uploaded_ = false;
};

}  // namespace tally::cuda
