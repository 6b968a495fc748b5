#pragma once

#include "job/checker.h"
#include "proto/job.pb.h"

namespace tally {

// Fills in the defaults of a job's model and checks it, all but its input and its shapes.
void ResolveModel(proto::Model& model, const Checker& check);

// The same for one layer.
void ResolveLayer(proto::Layer& layer, const Checker& check);

}  // namespace tally
