#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/batch.h"
#include "common/range.h"
#include "data/array.h"
#include "proto/job.pb.h"

namespace tally {

// A file of data, and the field of the job to blame if it is wrong.
struct DataFile {
  Path path;
  std::string field;
};

// One split's inputs and targets, checked against the job's model and loss. Thread-safe.
class Examples {
 public:
  // `outputs` is the width of the model's last layer. Reads every target, but no input.
  static absl::StatusOr<Examples> Open(const DataFile& inputs, const DataFile& targets,
                                       const proto::Job& job, int64_t outputs);

  int64_t size() const { return inputs_.rows(); }

  // Appends the number of examples, and checksums of a few hundred of them, spread evenly. Reading
  // them all would hold up every worker's start by the size of the data.
  void AppendSample(std::string& bytes) const;

  // Fills `batch` with example `order(p)` for each p of `positions`, reusing its memory.
  absl::Status Load(Range positions, absl::FunctionRef<int64_t(int64_t)> order, Batch& batch) const;

 private:
  Examples(Array inputs, Array targets, bool has_labels, const proto::Job& job, int64_t outputs);
  absl::Status LoadInput(int64_t example, float* destination) const;

  Array inputs_;
  Array targets_;
  bool has_labels_;
  int64_t outputs_;
  std::vector<float> mean_;  // By channel.
  std::vector<float> deviation_;
};

}  // namespace tally
