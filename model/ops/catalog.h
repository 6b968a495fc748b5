#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "model/ops/op.h"

namespace tally {

absl::Span<const Op> AllOps();

// Takes a node with its message and the types of its inputs. Sets its op and the types of its
// outputs, and returns the tensors that it may have.
absl::StatusOr<std::vector<Signature::Tensor>> InferTypes(GraphNode& node);

// That of its op, with what fusion has added.
GradientRule GradientRuleOf(const GraphNode& node);

// The families, each in the file of its name in families/.
std::vector<Op> AttentionOps();
std::vector<Op> ElementwiseOps();
std::vector<Op> InputOps();
std::vector<Op> LossOps();
std::vector<Op> MapOps();
std::vector<Op> MoveOps();
std::vector<Op> NormOps();
std::vector<Op> PoolOps();
std::vector<Op> ProductOps();
std::vector<Op> ReductionOps();

}  // namespace tally
