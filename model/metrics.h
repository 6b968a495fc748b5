#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/numbers/batch.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"
#include "proto/status.pb.h"

// The figures of `Job.metrics`, which are no means over examples, or are not in the loss's units.
// They have the same bits on any host.
namespace tally {

// What they need of one slice. `outputs` are [example][output].
std::string SummarizeSlice(const proto::Job& job, const Batch& batch,
                           absl::Span<const float> outputs);

// Takes the summaries of all slices, in order. They may come from a peer, so it checks them.
absl::Status AddMetrics(const proto::Job& job, const proto::Preprocessing& preprocessing,
                        absl::Span<const std::string> summaries, proto::EvaluationResult& result);

}  // namespace tally
