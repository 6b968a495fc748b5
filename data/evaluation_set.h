#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/range.h"
#include "common/numbers/batch.h"
#include "data/queries.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// Examples with targets to score a trained model on, prepared as its job prepared those that it
// evaluated. `outputs` is the width of the model's last layer.
struct EvaluationSet {
  // `targets` is for arrays: the name of another in the same archive, or a file.
  static absl::StatusOr<EvaluationSet> Open(const QueryFile& file, const std::string& targets,
                                            const proto::Job& job,
                                            const proto::Preprocessing& preprocessing,
                                            int64_t outputs);
  // The job's own. One that is held out of the training data is refused if that has changed since
  // it had `data_digest`, which is empty if it is not known.
  static absl::StatusOr<EvaluationSet> OfJob(const proto::Job& job,
                                             const proto::Preprocessing& preprocessing,
                                             int64_t outputs, const std::string& data_digest);

  int64_t size = 0;
  bool has_labels = false;
  std::function<absl::Status(Range, Batch&)> load;  // Thread-safe.
  std::vector<std::string> notes;                   // For people: how it was read.
};

}  // namespace tally
