#pragma once

#include <algorithm>
#include <cstdint>

#include "common/numbers/batch.h"
#include "cuda/stream.h"
#include "model/graph.h"

namespace tally::cuda {

// Room for a batch in pinned memory and on one GPU: its inputs, tokens, targets and rows, so that
// one copy moves all. Each call waits for its own work, and for no other.
class DeviceBatch final : public StagedBatch {
 public:
  struct Shape {
    int64_t examples;  // At the most.
    int64_t numbers;   // The floats that one example takes, at the most.

    static Shape Of(const Graph& graph, int64_t examples) {
      const int64_t tokens = graph.input_tokens() == 0 ? 0 : 2 * graph.input_tokens() + 1;
      return {examples, graph.input_floats() + tokens + graph.input_rows() +
                            std::max(graph.kept_outputs(), graph.positions())};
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
  // In floats. Tokens start at an even one.
  struct Contents {
    int64_t inputs = 0;
    int64_t tokens = 0;
    int64_t labels = 0;
    int64_t values = 0;
    int64_t rows = 0;

    int64_t before_rows() const { return inputs + tokens + labels + values; }
  };

  Mirrored<float> floats_;
  Stream stream_;
  Contents contents_;
  bool uploaded_ = false;
};

}  // namespace tally::cuda
