#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "model/graph.h"
#include "model/pretrained.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// The bytes of an ONNX file that computes the graph in evaluation, for a batch of any size. It
// prepares its inputs as the job did, and makes predictions of its outputs; see docs/onnx.md.
// `weights` has all tensors.
absl::StatusOr<std::string> ExportOnnx(const Graph& graph, const Pretrained& weights,
                                       const proto::Job& job,
                                       const proto::Preprocessing& preprocessing);

}  // namespace tally
