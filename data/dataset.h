#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/batch.h"
#include "common/range.h"
#include "data/examples.h"
#include "proto/job.pb.h"

namespace tally {

// A job's data. Any slice of any epoch can be loaded alone, from any thread.
class Dataset {
 public:
  // `outputs` is the width of the model's last layer. Errors blame a field of the job.
  static absl::StatusOr<Dataset> Open(const proto::Job& job, int64_t outputs);

  int64_t train_size() const { return train_.size(); }
  int64_t eval_size() const { return eval_ ? eval_->size() : 0; }

  // See `data_fingerprint` in proto/plan.proto.
  std::string Fingerprint() const;

  // `positions` are in the epoch's own order of examples.
  absl::Status LoadTraining(int64_t epoch, Range positions, Batch& batch) const;
  absl::Status LoadEvaluation(Range examples, Batch& batch) const;

 private:
  Dataset(Examples train, std::optional<Examples> eval, const proto::Job& job);

  Examples train_;
  std::optional<Examples> eval_;
  uint64_t seed_;
  bool shuffle_;
};

}  // namespace tally
