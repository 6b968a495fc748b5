#include "worker/slice_work.h"

#include <algorithm>
#include <cmath>

#include "common/base/errors.h"

namespace tally {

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
  return part_.compiled.engines[assignment_.place.engine]->Train(
      {*assignment_.batch, assignment_.key.step, assignment_.key.slice, onto, pass},
      *assignment_.weights, *gradient_);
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
