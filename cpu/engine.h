#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "cpu/kernels.h"
#include "model/backend.h"
#include "model/bands.h"
#include "model/dataflow.h"
#include "model/scorer.h"

namespace tally::cpu {

// One lane: a buffer for each value and gradient, and a list of kernels for each batch size.
class CpuEngine final : public Engine {
 public:
  // `graph` is fused.
  CpuEngine(std::shared_ptr<const Graph> graph, Dataflow flow, std::vector<Band> bands,
            const CompileOptions& options, int lane, Packings& packings,
            std::shared_ptr<ThreadTeam> team);

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override;
  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> outputs) override;

 private:
  using Plan = std::vector<std::unique_ptr<Kernel>>;  // For each value but the input.

  void AddPlan(int64_t examples, bool training, PlanContext context);
  absl::StatusOr<Totals> Run(const Batch& batch, const Pass& pass, PartialPass partial);
  void Forward(const Plan& plan, const Pass& pass, const Batch& batch, int64_t band);
  void Backward(const Plan& plan, const Pass& pass, int64_t examples, const Band& band);
  void ScoreOutputs(const Batch& batch, bool training);

  bool AddsToInputGradient(int value) const;
  float* ValueOf(int value) const;
  float* GradientOf(int value) const;
  Range AllBands() const { return {0, std::ssize(bands_)}; }
  int Output() const { return static_cast<int>(graph_->values.size()) - 1; }

  std::shared_ptr<const Graph> graph_;
  Dataflow flow_;
  std::vector<Band> bands_;
  std::shared_ptr<ThreadTeam> team_;
  Totals totals_;  // Of the slice in hand.

  std::vector<Score> scores_;
  std::vector<Range> unfolded_;
  std::vector<Floats> buffers_;
  std::map<std::pair<int64_t, bool>, Plan> plans_;  // By examples, and whether for training.
};

}  // namespace tally::cpu
