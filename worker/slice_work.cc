#include "worker/slice_work.h"

#include <algorithm>
#include <cmath>

#include "common/base/errors.h"
#include "common/numbers/batch_rows.h"

namespace tally {

const Batch& BatchForEngine(const Layout& layout, const Batch& batch, const RowSet* rows) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): a batch outlives its task.
  if (rows == nullptr) return batch;
  thread_local Batch pooled;
  PoolRows(layout.embeddings(), batch, *rows, pooled);
  return pooled;
}

absl::StatusOr<std::optional<StepSum::Partial>> SliceWork::RunPass(int bands) {
  PartialPass pass{.forward = {std::exchange(passed_, bands), bands}};
  if (!is_going_forward()) {
    --unfinished_;
    pass.backward = {unfinished_, unfinished_ + 1};
  }
  ASSIGN_OR_RETURN(Totals totals,
                   Train(part_.passes() > 1 ? std::optional(pass) : std::nullopt, addends_));
  if (pass.backward.empty()) return std::nullopt;

  const bool is_finite = std::isfinite(totals.loss);
  if (!is_finite && part_.marks_nonfinite) {
    MarkNonfinite(totals);
  } else if (!is_finite || examining_) {
    RETURN_IF_ERROR(Examine(totals.loss));
  }
  if (row_gradient_) row_gradient_->totals = totals;

  StepSum::Partial sum{SumTree::Leaf(assignment_.key.slice), gradient_, std::move(totals),
                       unfinished_};
  for (const StepSum::Partial& addend : addends_) {
    sum.node = {std::min(sum.node.lo, addend.node.lo), std::max(sum.node.hi, addend.node.hi)};
    sum.gradient = addend.gradient;
    sum.totals = addend.totals + sum.totals;
  }
  if (is_done()) {
    // Free for the lane's next slice.
    gradient_.reset();
    addends_.clear();
  }
  return sum;
}

absl::StatusOr<Totals> SliceWork::Train(std::optional<PartialPass> pass,
                                        absl::Span<const StepSum::Partial> addends) {
  if (gradient_ == nullptr) {
    ASSIGN_OR_RETURN(gradient_, part_.compiled.memory->Acquire(assignment_.place.engine));
  }
  std::vector<Buffer*> onto;
  onto.reserve(addends.size());
  for (const StepSum::Partial& addend : addends) onto.push_back(addend.gradient.get());
  const Layout& layout = part_.layout;
  const Batch& batch = BatchForEngine(layout, *assignment_.batch, assignment_.rows.get());
  SliceTask task{batch, assignment_.key.step, assignment_.key.slice, onto, pass};
  if (layout.has_embeddings()) {
    thread_local std::vector<float> of_pooled;
    of_pooled.resize(batch.rows.size());
    task.row_gradient = absl::MakeSpan(of_pooled);
    task.table_gradient = &row_gradient_.emplace(task.slice).rows;
  }
  Engine& engine = *part_.compiled.engines[assignment_.place.engine];
  ASSIGN_OR_RETURN(Totals totals, engine.Train(task, *assignment_.weights, *gradient_));
  if (assignment_.rows != nullptr)
    *task.table_gradient =
        GradientOfRows(layout.embeddings(), *assignment_.batch, task.row_gradient);
  return totals;
}

absl::Status SliceWork::Examine(double loss) {
  // To name the tensor, it takes the slice's own gradient, and all of it.
  if (std::exchange(unfinished_, 0) > 0 || !addends_.empty())
    RETURN_IF_ERROR(Train(std::nullopt, {}).status());
  return part_.Examine(assignment_.key, loss, *gradient_);
}

void MarkNonfinite(Totals& totals) {
  totals.loss = 0;
  totals.nonfinite = true;
}

}  // namespace tally
