// From an optimizer's settings to the rule that carries out its step.

#pragma once

#include <cstdint>

#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "server/optimizer/update_rules.h"

namespace tally {

// The optimizer's numbers for one tensor in one step.
struct Hyperparameters {
  double lr, weight_decay, momentum, beta1, beta2, eps, alpha;
  bool nesterov;
  int64_t update;    // The tensor's own count, from 1.
  int64_t catch_up;  // The steps that a late gradient is to make up for.
};

// How many values it keeps for each weight. Negative for a kind that this release does not know,
// and for options that no resolved job has.
int CountMoments(const proto::Optimizer& optimizer);

// Whether it also keeps one number for each tensor.
bool KeepsScalar(const proto::Optimizer& optimizer);

// Whether its rule can update that tensor, as the layout has it.
bool CanUpdate(const proto::Optimizer& optimizer, const proto::Tensor& tensor);

// Gives `update`, which has its moments, its rule. Numbers that change from step to step are in
// `now`; any other option is read from `optimizer`. Updates `scalar`, which is 0 at first. The rule
// may refer to `tensor`.
void ChooseRule(const proto::Optimizer& optimizer, const Hyperparameters& now,
                const proto::Tensor& tensor, double& scalar, SegmentUpdate& update);

}  // namespace tally
