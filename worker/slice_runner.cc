#include "worker/slice_runner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/protocol/wire.h"

namespace tally {

double SliceRunner::utilization() const {
  return 1 - static_cast<double>(lanes_.idle() + paused_.size()) / workload_.lanes;
}

void SliceRunner::Train(Assignment assignment) {
  StepWork& step = steps_.all().at(assignment.key.step);
  step.sums[assignment.part].Claim(assignment.key.slice);
  steps_.Requeue(step, assignment.part);
  const Workload::Part& part = workload_.parts[assignment.part];
  Resume(
      std::make_unique<Running>(SliceWork(part, std::move(assignment), step.examining), step.id));
}

void SliceRunner::DropBlocked(bool owes_evaluation) {
  std::erase_if(paused_, [&](const std::unique_ptr<Running>& slice) {
    const Assignment& assignment = slice->work.assignment();
    if (StepWork* step = steps_.Find(slice->step)) {
      if (!slice->work.is_going_forward()) return false;
      // The weights that it waits for may never come, or only once the earlier work is done.
      const Version basis = workload_.BasisOf(assignment.key);
      if (versions_.IsFilling(basis, *assignment.weights) &&
          (versions_.IsWhole(basis) ||
           !(owes_evaluation || steps_.OwesBefore(assignment.key.step)))) {
        return false;
      }
      step->sums[assignment.part].Unclaim(assignment.key.slice);
      steps_.Requeue(*step, assignment.part);
    }
    lanes_.Release(assignment.place);
    return true;
  });
}

void SliceRunner::ResumeAll() {
  for (std::unique_ptr<Running>& slice : std::exchange(paused_, {})) Resume(std::move(slice));
}

void SliceRunner::Resume(std::unique_ptr<Running> slice) {
  SliceWork& work = slice->work;
  const Assignment& assignment = work.assignment();
  const Workload::Part& part = workload_.parts[assignment.part];
  int loaded = part.passes();
  if (work.is_going_forward()) {
    loaded = versions_.LoadedPasses(assignment.part, workload_.BasisOf(assignment.key));
    if (loaded == work.passed()) return paused_.push_back(std::move(slice));
    StepWork& step = steps_.all().at(assignment.key.step);
    if (loaded == part.passes() && part.compiled.folds && !step.examining)
      work.FoldOnto(step.sums[assignment.part].TakeAddends(assignment.key.slice));
  }
  ++tasks_;
  out_.Start(
      {TaskKind::kCompute, "compute"}, [&work, loaded] { return work.RunPass(loaded); },
      [this, slice = std::move(slice), start = out_.now()](auto sum) mutable {
        --tasks_;
        slice->time += out_.now() - start;
        OnPass(std::move(slice), std::move(sum));
      });
}

void SliceRunner::OnPass(std::unique_ptr<Running> slice,
                         absl::StatusOr<std::optional<StepSum::Partial>> sum) {
  const Assignment& assignment = slice->work.assignment();
  StepWork* step = steps_.Find(slice->step);
  if (!sum.ok() && (step == nullptr || !IsFaultOfTheJob(sum.status()))) {
    OnSliceFailed(sum.status());
  } else if (!sum.ok()) {
    step->failure.Update(sum.status());
  } else if (std::optional<StepSum::Partial>& band = *sum;
             band && step != nullptr && !step->examining) {
    step->sums[assignment.part].Insert(*std::move(band));
    step->changed.insert(assignment.part);
    if (auto rows = slice->work.TakeRowGradient()) step->unsent_rows.push_back(*std::move(rows));
  }
  if (sum.ok() && !slice->work.is_done()) return paused_.push_back(std::move(slice));
  lanes_.Release(assignment.place);
  ++timed_slices_;
  timed_ += slice->time;
}

void SliceRunner::Evaluate(Assignment assignment, WeightsId id) {
  // The machine's own turn is the one to let go of the batch.
  auto work = [&part = workload_.parts[assignment.part], engine = assignment.place.engine,
               &batch = *assignment.batch, rows = assignment.rows.get(),
               &weights = *assignment.weights] {
    return part.evaluate(engine, BatchForEngine(part.layout, batch, rows), weights);
  };
  ++tasks_;
  out_.Start(
      {TaskKind::kCompute, "evaluate"}, work,
      [this, assignment = std::move(assignment), id,
       rollbacks = rollbacks_](absl::StatusOr<Evaluated> result) {
        --tasks_;
        const SliceKey key = assignment.key;
        lanes_.Release(assignment.place);
        if (!result.ok()) return OnSliceFailed(result.status());
        if (!std::isfinite(result->totals.loss)) {
          if (!workload_.plan.parts_end_alone)
            return OnSliceFailed(Diverged(key.step - 1, "the evaluation loss is NaN or infinite"));
          MarkNonfinite(result->totals);
        }
        if (rollbacks == rollbacks_)
          observer_.OnEvaluated(id, assignment.part, key.slice, *std::move(result));
      });
}

void SliceRunner::OnSliceFailed(const absl::Status& error) {
  IsFaultOfTheJob(error) ? observer_.OnJobFailed(error) : out_.Finish(error);
}

void SliceRunner::Report(proto::Pong::Worker& pong) {
  // A slice counts as done once every live part has had it.
  const int64_t live = std::max<int64_t>(1, versions_.live_parts());
  if (timed_slices_ < live) return;
  pong.set_slices(timed_slices_ / live);
  pong.set_seconds(
      absl::ToDoubleSeconds(std::exchange(timed_, {}) * (pong.slices() * live) / timed_slices_));
  timed_slices_ = 0;
}

}  // namespace tally
