#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "worker/lane_pool.h"
#include "worker/row_links.h"
#include "worker/step_sum.h"
#include "worker/workload.h"

namespace tally {

// One slice of one part, with all that it runs on.
struct Assignment {
  SliceKey key;
  int part;
  LanePool::Place place;
  std::shared_ptr<const Batch> batch;
  std::shared_ptr<const Weights> weights;
  std::shared_ptr<const RowSet> rows;  // Of the batch's ids, if it has any.
};

// For a task: the batch as its engine takes it. That lasts until the thread's next call.
const Batch& BatchForEngine(const Layout& layout, const Batch& batch, const RowSet* rows);

// Trains one slice, in passes. Each is a task's work, and one runs at a time. An engine that cannot
// pause between bands takes a single pass.
class SliceWork {
 public:
  // When `examining`, a NaN in the gradient is an error. Keeps a reference to `part`.
  SliceWork(const Workload::Part& part, Assignment assignment, bool examining)
      : part_(part),
        assignment_(std::move(assignment)),
        examining_(examining),
        unfinished_(part.passes()) {}

  const Assignment& assignment() const { return assignment_; }
  // How many bands forward has passed.
  int passed() const { return passed_; }
  bool is_going_forward() const { return passed_ < part_.passes(); }
  bool is_done() const { return unfinished_ == 0; }

  // From StepSum::TakeAddends, before the pass that ends the forward pass.
  void FoldOnto(std::vector<StepSum::Partial> addends) { addends_ = std::move(addends); }

  // Goes forward until it has passed `bands`. If that is all, it also goes backward through one,
  // and returns that band's sum with the addends.
  absl::StatusOr<std::optional<StepSum::Partial>> RunPass(int bands);
  // Once it is done, if the model has embedding tables.
  std::optional<RowLinks::Gradient> TakeRowGradient() {
    return std::exchange(row_gradient_, std::nullopt);
  }

 private:
  absl::StatusOr<Totals> Train(std::optional<PartialPass> pass,
                               absl::Span<const StepSum::Partial> addends);
  absl::Status Examine(double loss);

  const Workload::Part& part_;
  const Assignment assignment_;
  const bool examining_;
  std::shared_ptr<Buffer> gradient_;
  std::vector<StepSum::Partial> addends_;
  std::optional<RowLinks::Gradient> row_gradient_;
  int passed_ = 0;
  int unfinished_;  // Bands that backward has yet to pass.
};

// For a job that goes on past a NaN.
void MarkNonfinite(Totals& totals);

}  // namespace tally
