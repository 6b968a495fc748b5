#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/range.h"
#include "common/numbers/batch.h"
#include "data/balance.h"
#include "data/examples.h"
#include "data/mixer.h"
#include "data/source_guard.h"
#include "proto/job.pb.h"

namespace tally {

// Gives a job that trains on a table the `model.input` which that has.
absl::Status InferInput(proto::Job& job);

// A job's data. Any slice of any epoch can be loaded alone, from any thread.
class Dataset {
 public:
  // `outputs` is the width of the model's last layer. Errors blame a field of the job.
  static absl::StatusOr<Dataset> Open(const proto::Job& job, int64_t outputs);

  int64_t train_size() const { return train_.size(); }
  int64_t eval_size() const { return eval_ ? eval_->size() : 0; }

  const proto::Preprocessing& preprocessing() const { return preprocessing_; }
  // For people: how the data was read.
  const std::vector<std::string>& notes() const { return notes_; }

  // See `data_fingerprint` and `data_digest` in proto/plan.proto.
  std::string Fingerprint() const;
  std::string Digest() const;
  // The first file that makes the digest differ from another.
  Path FileThatDiffers(std::string_view digest) const;

  // `positions` are in the epoch's own order of examples. Both fail if a file has been written
  // over.
  absl::Status LoadTraining(int64_t epoch, Range positions, Batch& batch) const;
  absl::Status LoadEvaluation(Range examples, Batch& batch) const;

 private:
  Dataset(Examples train, const Source& source, const proto::Job& job);
  absl::Status OpenEvaluation(const proto::Data::Split& split, const proto::Job& job,
                              int64_t outputs);
  absl::Status BalanceClasses();

  Examples train_;
  std::optional<Examples> eval_;
  // Of the training data, and then of the evaluation data if that has files of its own.
  std::vector<std::shared_ptr<const SourceGuard>> guards_;
  uint64_t seed_;
  bool shuffle_;
  std::shared_ptr<const Balance> balance_;  // Null unless the job asks for it.
  std::optional<Mixer> mixer_;
  proto::Preprocessing preprocessing_;
  std::vector<std::string> notes_;
};

}  // namespace tally
