#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/base/range.h"
#include "common/numbers/batch.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"
#include "proto/status.pb.h"

// The figures of `Job.metrics`, which are no means over examples, or are not in the loss's units.
// They have the same bits on any host.
namespace tally {

struct EvaluationShape {
  int64_t examples;
  int64_t outputs;  // The width of the model's last layer.
  bool has_labels;  // As in `Preprocessing`.
};

// All that mean something for this job, whatever it lists. They may be past a limit.
std::vector<std::string> MetricsThatSuit(const proto::Job& job, const EvaluationShape& shape);

// Refuses those of the job's metrics that its model cannot give, or that are past a limit.
absl::Status CheckMetrics(const proto::Job& job, const EvaluationShape& shape);
// Refuses `auc` if all examples have the same targets. It loads them until two differ.
absl::Status CheckAucIsDefined(const proto::Job& job, int64_t examples,
                               absl::FunctionRef<absl::Status(Range, Batch&)> load);

// What they need of one slice. `outputs` are [example][output]. Empty if the job has no metrics.
std::string SummarizeSlice(const proto::Job& job, const Batch& batch,
                           absl::Span<const float> outputs);

// Takes the summaries of all slices, in order. They may come from a peer, so it checks them.
// `result` has its loss, from which a language model gets its perplexity, listed or not.
// It leaves `auc` out if all examples have the same targets.
absl::Status AddMetrics(const proto::Job& job, const proto::Preprocessing& preprocessing,
                        absl::Span<const std::string> summaries, proto::EvaluationResult& result);

}  // namespace tally
