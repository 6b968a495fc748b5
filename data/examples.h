#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/range.h"
#include "common/numbers/batch.h"
#include "data/inputs.h"
#include "data/selection.h"
#include "data/source.h"
#include "data/sources.h"
#include "proto/job.pb.h"

namespace tally {

// One split's inputs and targets, checked against the job's model and loss. Thread-safe.
class Examples {
 public:
  // `outputs` is the width of the model's last layer. Reads every target, but no input.
  static absl::StatusOr<Examples> Open(const Source& source, const SplitFields& fields,
                                       const proto::Job& job, int64_t outputs);

  // The same, with only these rows.
  Examples Select(Selection rows) const;

  int64_t size() const { return rows_.size(); }
  const Inputs& inputs() const { return inputs_; }
  bool has_labels() const { return has_labels_; }

  // Each example's class: its label, or a lone target of 0 or 1. Fails if the targets are neither.
  absl::StatusOr<std::vector<int32_t>> Classes() const;

  // Appends the number of examples, and checksums of a few hundred of them, spread evenly.
  void AppendSample(std::string& bytes) const;

  // Fills `batch` with example `order(p)` for each p of `positions`, reusing its memory. With an
  // epoch, they are augmented.
  absl::Status Load(Range positions, absl::FunctionRef<int64_t(int64_t)> order,
                    std::optional<int64_t> epoch, Batch& batch) const;

 private:
  Examples(Inputs inputs, Array targets, bool has_labels, int64_t outputs, bool recur)
      : inputs_(std::move(inputs)),
        targets_(std::move(targets)),
        rows_(Selection::All(targets_.rows())),
        has_labels_(has_labels),
        outputs_(outputs),
        recur_(recur) {}

  absl::Status LoadTokens(int64_t example, int64_t* tokens, int32_t* labels) const;
  absl::Status LoadIds(absl::Span<const int64_t> examples, Batch& batch) const;

  Inputs inputs_;
  Array targets_;
  Selection rows_;
  bool has_labels_;
  int64_t outputs_;
  bool recur_;  // An epoch may hold an example several times.
  bool are_tokens_ = false;
  std::optional<IdArray> ids_;
  std::vector<IdLists> empty_ids_;  // By column.
};

}  // namespace tally
