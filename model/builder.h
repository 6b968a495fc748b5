#pragma once

#include "absl/status/statusor.h"
#include "model/graph.h"
#include "proto/job.pb.h"

namespace tally {

// Infers the shapes of a resolved job's model, whose input must be given. Errors blame the layer.
absl::StatusOr<Graph> BuildGraph(const proto::Job& job);

}  // namespace tally
