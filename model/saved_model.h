#pragma once

#include "absl/status/status.h"
#include "model/graph_builder.h"
#include "proto/job.pb.h"

namespace tally {

// Makes an empty graph that of the job's `model.file`, with the job's seed and its `loss`.
absl::Status AddSavedModel(const proto::Job& job, const Attributes& loss, GraphBuilder& graph);

}  // namespace tally
