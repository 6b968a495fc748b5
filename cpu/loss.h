#pragma once

#include <cstdint>

#include "common/batch.h"
#include "common/totals.h"
#include "proto/job.pb.h"

namespace tally::cpu {

// Scores a batch's outputs, [example][output], into `totals`. Unless it is null, `gradient` gets
// the gradient of the summed loss.
void ScoreOutputs(proto::Job::Loss loss, const Batch& batch, const float* outputs, int64_t width,
                  float* gradient, Totals& totals);

}  // namespace tally::cpu
