#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "job/checker.h"
#include "proto/job.pb.h"

namespace tally {

// An entry of `Job.metrics`.
struct Metric {
  enum class Kind : uint8_t {
    kLoss,  // Every evaluation has these two, whether they are listed or not.
    kAccuracy,
    kPrecision,
    kRecall,
    kF1,
    kAuc,
    kTopK,
    kConfusion,
    kMae,
    kRmse,
    kPerplexity
  };

  static std::optional<Metric> Parse(std::string_view name);

  // Whether an evaluation's totals are all that it needs.
  bool is_from_totals() const {
    return kind == Kind::kLoss || kind == Kind::kAccuracy || kind == Kind::kPerplexity;
  }

  Kind kind;
  int k = 0;  // For kTopK.
};

// These two are for the field `key`, which goes by evaluations.
void CheckHasEvaluation(const proto::Job& job, std::string_view key, const Checker& check);
void CheckIsAmongMetrics(const proto::Job& job, proto::Job::Measure measure, std::string_view key,
                         const Checker& check);

// Checks the names against the job's loss. model/metrics.h checks them against its model and data.
void CheckMetricNames(const proto::Job& job, const Checker& check);

}  // namespace tally
