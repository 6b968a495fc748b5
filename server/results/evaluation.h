#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/base/ids.h"
#include "common/numbers/floats.h"
#include "common/numbers/totals.h"
#include "common/protocol/schedule.h"
#include "proto/link.pb.h"

namespace tally {

// Collects one version's evaluation. Each slice counts once, and they add up in the sum tree's
// order, so the figures repeat as exactly as the weights do.
class Evaluation {
 public:
  // It waits for these parts of the layout.
  Evaluation(WeightsId weights, Slicing slices, absl::Span<const int> parts);

  WeightsId weights() const { return weights_; }
  // From the first slice that is missing to the last.
  Range missing() const { return missing_; }

  // Drops a repeat, and a result for other weights or another part.
  absl::Status Add(const proto::SliceEvaluated& result, Payload outputs = {});

  bool complete() const { return missing_.empty(); }
  // Whether some parts have this slice, and others lack it.
  bool HasPartOf(int64_t slice) const;
  Totals Sum(int part) const;
  // By slice: what metrics of the whole set need.
  const std::vector<Payload>& OutputsOf(int part) const { return outputs_.at(part); }

 private:
  bool Has(int64_t slice) const { return arrived_[slice] == results_.size(); }

  WeightsId weights_;
  Slicing slices_;
  std::map<int, std::vector<Totals>> results_;  // One that has not come has no examples.
  std::map<int, std::vector<Payload>> outputs_;
  std::vector<size_t> arrived_;  // By slice: from how many parts.
  Range missing_;
};

// "eval loss 0.25, accuracy 0.9100".
std::string DescribeEvaluation(const proto::EvaluationResult& result);

}  // namespace tally
