#include "worker/lanes.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "common/errors.h"
#include "common/wire.h"

namespace tally {
namespace {

using Purpose = SliceKey::Purpose;

// A lane's result, and the batch that it is done with.
template <typename Result>
struct Ran {
  absl::StatusOr<Result> result;
  std::unique_ptr<Batch> batch;
};

}  // namespace

Lanes::Lanes(Outbox& out, const Workload& workload, bool leave_root, Observer& observer)
    : out_(out),
      workload_(workload),
      leave_root_(leave_root),
      observer_(observer),
      loader_(out, workload,
              [this](const absl::Status& error) {
                // A wrong example is wrong for every worker. Any other error is this host's.
                if (!absl::IsInvalidArgument(error)) return Quit(error);
                observer_.OnJobFailed(error);
              }),
      sum_(workload.schedule.SlicesOf(Step(0)).count(), leave_root) {
  for (auto lane = static_cast<int>(workload.program.lanes.size()); lane-- > 0;) {
    idle_.push_back(lane);
  }
}

template <typename Work, typename Done>
void Lanes::Compute(Work work, Done done) {
  ++computing_;
  out_.Start(TaskKind::kCompute, std::move(work), [this, done = std::move(done)](auto result) {
    --computing_;
    done(std::move(result));
  });
}

absl::Status Lanes::OnLease(const proto::Lease& lease) {
  const Schedule& schedule = workload_.schedule;
  const auto fits = [](const proto::Range& range, const Slicing& slices) {
    return range.lo() <= range.hi() && Range{0, slices.count()}.Contains(Decode(range));
  };
  if (!fits(lease.full_step(), schedule.full_step()) ||
      !fits(lease.short_step(), schedule.short_step()) ||
      !fits(lease.evaluation().slices(), workload_.evaluation)) {
    return Malformed("a lease names slices that the job does not have");
  }
  full_lease_ = Decode(lease.full_step());
  short_lease_ = Decode(lease.short_step());
  MoveTo(Step(lease.step()));
  sum_.Lease(LeaseOf(step_));

  const Version version(lease.evaluation().version());
  const Range slices = Decode(lease.evaluation().slices());
  if (!lease.has_evaluation()) {
    evaluation_.reset();
  } else if (!evaluation_ || evaluation_->version != version || evaluation_->lease != slices) {
    evaluation_ = {version, slices, slices};
  }
  return absl::OkStatus();
}

void Lanes::RollBack() {
  ++rollbacks_;
  full_lease_ = short_lease_ = {};
  evaluation_.reset();
  weights_.clear();
  BeginStep(Step(0));
}

void Lanes::Report(proto::Pong::Worker& pong) {
  pong.set_slices(std::exchange(timed_slices_, 0));
  pong.set_seconds(absl::ToDoubleSeconds(std::exchange(timed_, {})));
  pong.set_busy(computing_ > 0 || loader_.busy());
}

void Lanes::OnVersion(Version version, std::vector<Payload> chunks) {
  MoveTo(version);
  weights_[version] = nullptr;
  Compute(
      [&memory = *workload_.program.memory, chunks = std::move(chunks)]() mutable {
        return memory.Load(std::move(chunks));
      },
      [this, version, rollbacks = rollbacks_](absl::StatusOr<std::unique_ptr<Weights>> weights) {
        if (!weights.ok()) return Quit(weights.status());
        if (rollbacks != rollbacks_) return;
        if (const auto found = weights_.find(version); found != weights_.end()) {
          found->second = *std::move(weights);
        }
      });
}

void Lanes::OnGone(Version version, Step unfinished) {
  // A version stays the newest until its evaluation is complete.
  if (evaluation_ && evaluation_->version == version) evaluation_.reset();
  MoveTo(unfinished);
}

void Lanes::OnExamine(Step step) {
  if (step != step_ || examining_) return;
  BeginStep(step);
  examining_ = true;
}

void Lanes::MoveTo(Step step) {
  step = std::min(step, workload_.schedule.end());
  if (step > step_) BeginStep(step);
}

void Lanes::BeginStep(Step step) {
  step_ = step;
  ++sums_;
  examining_ = false;
  sum_ = StepSum(workload_.schedule.SlicesOf(step_).count(), leave_root_);
  sum_.Lease(LeaseOf(step_));
  unsent_.clear();
}

bool Lanes::training() const {
  return step_ < workload_.schedule.end() && !(full_lease_.empty() && short_lease_.empty());
}

Range Lanes::LeaseOf(Step step) const {
  const Schedule& schedule = workload_.schedule;
  if (step >= schedule.end()) return {};
  return schedule.IsFull(step) ? full_lease_ : short_lease_;
}

void Lanes::Advance(ShardLinks& shards) {
  if (std::exchange(pushed_step_, step_) != step_) shards.ForgetNodes();
  for (FinishedNode& finished : std::exchange(unsent_, {})) {
    shards.Push(step_, finished.node, finished.totals, std::move(finished.chunks));
  }
  ChooseVersions(shards);

  while (std::optional<StepSum::Addition> addition = sum_.TakeAddition()) Add(*std::move(addition));
  while (std::optional<StepSum::Partial> partial = sum_.TakeFinished()) Read(*std::move(partial));

  std::vector<SliceKey> upcoming = Upcoming();
  const auto waiting =
      std::ranges::find_if_not(upcoming, [&](SliceKey key) { return TryToRun(key); });
  loader_.Prepare(waiting == upcoming.begin() ? upcoming : Upcoming());
}

void Lanes::ChooseVersions(ShardLinks& shards) {
  std::set<Version> wanted;
  if (evaluation_ && !evaluation_->owed.empty()) wanted.insert(evaluation_->version);
  if (training()) {
    wanted.insert(step_);
    if (weights_.contains(step_) && step_ + 1 < workload_.schedule.end()) wanted.insert(step_ + 1);
  }
  std::erase_if(weights_, [&](const auto& entry) { return wanted.erase(entry.first) == 0; });
  shards.Pull(wanted);
}

std::vector<SliceKey> Lanes::Upcoming() const {
  const size_t depth = loader_.depth();
  std::vector<SliceKey> keys;
  keys.reserve(depth);
  const auto append = [&](Purpose purpose, Step step, Range slices) {
    for (int64_t slice = slices.lo; slice < slices.hi && keys.size() < depth; ++slice) {
      keys.push_back({purpose, step, slice});
    }
  };
  if (evaluation_) append(Purpose::kEvaluate, evaluation_->version, evaluation_->owed);
  for (const int64_t slice : sum_.Owed(depth - keys.size())) {
    keys.push_back({Purpose::kTrain, step_, slice});
  }
  for (int64_t ahead = 1; keys.size() < depth && std::cmp_less_equal(ahead, depth); ++ahead) {
    append(Purpose::kTrain, step_ + ahead, LeaseOf(step_ + ahead));
  }
  return keys;
}

bool Lanes::TryToRun(SliceKey key) {
  const auto weights = weights_.find(key.step);
  if (idle_.empty() || weights == weights_.end() || weights->second == nullptr) return false;
  std::unique_ptr<Batch> batch = loader_.Take(key);
  if (batch == nullptr) return false;
  const int lane = idle_.back();
  idle_.pop_back();
  if (key.purpose == Purpose::kTrain) {
    sum_.Claim(key.slice);
    Train(lane, key, std::move(batch), weights->second);
  } else if (evaluation_) {
    ++evaluation_->owed.lo;
    Evaluate(lane, key, std::move(batch), weights->second);
  }
  return true;
}

void Lanes::Train(int lane, SliceKey key, std::unique_ptr<Batch> batch, WeightsPtr weights) {
  Compute(
      [&workload = workload_, lane, key, batch = std::move(batch), weights = std::move(weights),
       examining = examining_]() mutable {
        const Program& program = workload.program;
        auto partial = [&]() -> absl::StatusOr<StepSum::Partial> {
          ASSIGN_OR_RETURN(std::unique_ptr<Buffer> gradient, program.memory->Acquire(lane));
          ASSIGN_OR_RETURN(Totals totals, program.lanes[lane]->Train({*batch, key.step, key.slice},
                                                                     *weights, *gradient));
          if (workload.skips_nonfinite && !std::isfinite(totals.loss)) {
            totals.loss = 0;
            totals.nonfinite = true;
          } else if (examining || !std::isfinite(totals.loss)) {
            RETURN_IF_ERROR(workload.Examine(key, totals.loss, *gradient));
          }
          return StepSum::Partial{SumTree::Leaf(key.slice), std::move(gradient), std::move(totals)};
        }();
        return Ran<StepSum::Partial>{std::move(partial), std::move(batch)};
      },
      [this, lane, key, sums = sums_, start = out_.now()](Ran<StepSum::Partial> ran) {
        idle_.push_back(lane);
        ++timed_slices_;
        timed_ += out_.now() - start;
        loader_.Recycle(std::move(ran.batch));
        if (absl::IsAborted(ran.result.status())) return observer_.OnJobFailed(ran.result.status());
        if (!ran.result.ok()) return Quit(ran.result.status());
        if (sums == sums_ && !examining_) sum_.Insert(*std::move(ran.result));
      });
}

void Lanes::Evaluate(int lane, SliceKey key, std::unique_ptr<Batch> batch, WeightsPtr weights) {
  Compute(
      [&engine = *workload_.program.lanes[lane], batch = std::move(batch),
       weights = std::move(weights)]() mutable {
        absl::StatusOr<Totals> totals = engine.Evaluate(*batch, *weights, {});
        return Ran<Totals>{std::move(totals), std::move(batch)};
      },
      [this, lane, key, rollbacks = rollbacks_](Ran<Totals> ran) {
        idle_.push_back(lane);
        loader_.Recycle(std::move(ran.batch));
        if (!ran.result.ok()) return Quit(ran.result.status());
        if (!std::isfinite(ran.result->loss)) {
          return observer_.OnJobFailed(
              Diverged(key.step - 1, "the evaluation loss is NaN or infinite"));
        }
        if (rollbacks == rollbacks_) observer_.OnEvaluated(key.step, key.slice, *ran.result);
      });
}

void Lanes::Add(StepSum::Addition addition) {
  Compute(
      [&memory = *workload_.program.memory,
       addition = std::move(addition)]() mutable -> absl::StatusOr<StepSum::Partial> {
        auto& [left, right] = addition;
        RETURN_IF_ERROR(memory.Add(*left.gradient, *right.gradient));
        return StepSum::Partial{
            {left.node.lo, right.node.hi}, std::move(left.gradient), left.totals + right.totals};
      },
      [this, sums = sums_](absl::StatusOr<StepSum::Partial> sum) {
        if (!sum.ok()) return Quit(sum.status());
        if (sums == sums_) sum_.Insert(*std::move(sum));
      });
}

void Lanes::Read(StepSum::Partial partial) {
  Compute(
      [&workload = workload_, partial = std::move(partial)]() -> absl::StatusOr<FinishedNode> {
        ASSIGN_OR_RETURN(std::vector<Payload> chunks,
                         ReadChunks(*workload.program.memory, *partial.gradient, workload.layout));
        return FinishedNode{partial.node, partial.totals, std::move(chunks)};
      },
      [this, sums = sums_](absl::StatusOr<FinishedNode> finished) {
        if (!finished.ok()) return Quit(finished.status());
        if (sums == sums_) unsent_.push_back(*std::move(finished));
      });
}

}  // namespace tally
