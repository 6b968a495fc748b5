#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/numbers/floats.h"
#include "common/numbers/layout.h"
#include "common/numbers/totals.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "server/optimizer/optimizer_settings.h"
#include "server/optimizer/update_rules.h"

namespace tally {

// The root of one chunk's sum tree, as its last addition.
struct RootSum {
  const float* left;
  const float* right;  // Null if `left` is the whole sum.
  Totals totals;

  RootFloats From(int64_t offset) const { return RootFloats{left, right}.From(offset); }
};

// What changes from step to step, for all of a part's chunks alike.
struct StepFactors {
  double rate = 1;      // On the learning rates.
  double gradient = 1;  // From clipping.
  Step step;
  int64_t lateness = 0;  // How many versions old the gradient is, from staleness.
};

struct OptimizerState {
  std::vector<int64_t> updates;  // By segment. Like PyTorch, each tensor counts its own steps.
  std::vector<Floats> moments;   // Each is as long as the chunk. There are none before a step.
  std::vector<double> scalars;   // By segment, if any rule keeps one.
};

// One chunk's optimizer state, and its rule for each role of tensor.
class ChunkOptimizer {
 public:
  // Keeps references to `layout` and `settings`.
  ChunkOptimizer(const Layout& layout, ChunkId chunk, const OptimizerSettings& settings);

  // Makes the next version. A tensor that is frozen, or absent from every slice, keeps its values
  // and its state; in a step that is marked as non-finite, all do. Fails, naming the tensor, if a
  // new value is not finite.
  absl::Status Apply(const RootSum& sum, const float* weights, float* new_weights,
                     StepFactors factors = {});

  // See Measured in proto/link.proto.
  double Measure(const RootSum& sum) const;

  // The same two in steps, for a job file's numbers that are not on the host. `new_moment` returns
  // a copy of a moment, or zeros for null. The updates are by segment, and must all be run.
  std::vector<SegmentUpdate> Plan(const RootSum& sum, const float* weights, float* new_weights,
                                  const StepFactors& factors,
                                  absl::FunctionRef<Floats(const Floats&)> new_moment);
  absl::Status NotFinite(size_t segment) const;
  double Measure(const Totals& totals,
                 absl::FunctionRef<double(size_t segment)> sum_of_squares) const;

  // Copies nothing, and never changes: the next Apply moves to moments of its own.
  OptimizerState Snapshot();
  // The averaged weights, which never change either. Null without `ema`, and before the first step.
  Floats Average();
  // Fails if the state is not one of this chunk and kind of optimizer.
  absl::Status Restore(OptimizerState state);

 private:
  void PlanParameter(size_t segment, const StepFactors& factors, const Totals& totals,
                     SegmentUpdate& update);

  SegmentUpdate::Ema PlanAverage(const SegmentUpdate& update, const Layout::Segment& segment,
                                 const Totals& totals, bool is_first) const;

  const Layout* layout_;
  const Layout::Chunk* chunk_;
  const OptimizerSettings* settings_;
  OptimizerState state_;
  bool in_snapshot_ = false;
  bool average_is_shared_ = false;
};

}  // namespace tally
