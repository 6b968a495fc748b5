#pragma once

#include "model/graph_builder.h"
#include "proto/job.pb.h"

namespace tally {

// Adds a resolved job's `layers`, or those of one of torchvision's presets. Returns a flat value.
GraphBuilder::Value AddLayers(const proto::Job& job, GraphBuilder::Value input,
                              GraphBuilder& graph);

}  // namespace tally
