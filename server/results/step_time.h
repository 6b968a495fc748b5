#pragma once

#include "proto/status.pb.h"

namespace tally {

// Completes a worker's account of its steps with the servers' time, and names the bottleneck.
proto::StepTime ExplainStep(proto::StepTime worker, double apply_seconds);

}  // namespace tally
