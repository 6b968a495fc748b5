#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// What a model's outputs mean, as cells of a table.
class Prediction {
 public:
  // Keeps a reference to `preprocessing`. With `logits`, the outputs follow as they are.
  Prediction(proto::Job::Loss loss, const proto::Preprocessing& preprocessing, int64_t outputs,
             bool logits);

  std::vector<std::string> Names() const;
  std::vector<std::string> Cells(absl::Span<const float> outputs) const;

 private:
  // Null if the model did not learn from a table.
  const proto::Column* TargetOf(int64_t output) const;
  // That of its class, or of its column.
  std::string OutputName(int64_t number) const;

  proto::Job::Loss loss_;
  const proto::Preprocessing& preprocessing_;
  int64_t outputs_;
  bool logits_;
  bool chooses_class_;
};

}  // namespace tally
