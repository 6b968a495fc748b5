#pragma once

#include "model/graph_builder.h"
#include "proto/job.pb.h"

namespace tally {

// Adds the embedding tables of a resolved job with `ids`, and the layers or the preset that read
// their rows. Returns a flat value.
GraphBuilder::Value AddRecommender(const proto::Job& job, GraphBuilder& graph);

}  // namespace tally
