#pragma once

#include <cstdint>
#include <optional>

#include "proto/job.pb.h"
#include "server/optimizer/rule_choice.h"

namespace tally {

// One step of an optimizer on the rows of an embedding table, as PyTorch takes it for a sparse
// gradient; and for rowwise_adagrad, as TorchRec does. It uses only correctly rounded operations.
class RowRule {
 public:
  // How many floats of state follow each row. They start at 0. Nothing for an optimizer that cannot
  // update rows alone.
  static std::optional<int64_t> StateFloats(const proto::Optimizer& optimizer, int64_t features);

  // `now.update` counts the table's steps, and not a row's. `to_mean` multiplies each gradient.
  RowRule(const proto::Optimizer& optimizer, const Hyperparameters& now, double to_mean,
          int64_t features);

  // Returns whether the new row is finite.
  bool Apply(const float* gradient, float* row) const;

 private:
  void Adagrad(const float* gradient, float* row) const;
  void RowwiseAdagrad(const float* gradient, float* row) const;
  void Adam(const float* gradient, float* row) const;

  proto::Optimizer::Kind kind_;
  int64_t features_;
  float to_mean_;
  float rate_;
  float eps_;
  float first_square_;  // Adagrad's initial accumulator, which its state leaves out.
  float one_minus_beta1_;
  float one_minus_beta2_;
};

}  // namespace tally
