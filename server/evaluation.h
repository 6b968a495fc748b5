#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/ids.h"
#include "common/schedule.h"
#include "common/totals.h"
#include "proto/link.pb.h"

namespace tally {

// Collects one version's evaluation. Each slice counts once, and they add up in the sum tree's
// order, so the figures repeat as exactly as the weights do.
class Evaluation {
 public:
  Evaluation(Version version, Slicing slices)
      : version_(version), slices_(slices), results_(slices.count()), missing_{0, slices.count()} {}

  Version version() const { return version_; }
  // From the first slice that is missing to the last.
  Range missing() const { return missing_; }

  // Drops a repeat, and a result for another version.
  absl::Status Add(const proto::SliceEvaluated& result);

  bool complete() const { return missing_.empty(); }
  proto::EvaluationResult Result(bool with_accuracy) const;

 private:
  Version version_;
  Slicing slices_;
  std::vector<Totals> results_;  // One that has not come has no examples.
  Range missing_;
};

// "eval loss 0.25, accuracy 0.9100".
std::string DescribeEvaluation(const proto::EvaluationResult& result);

}  // namespace tally
