#include "worker/lanes.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <ranges>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/errors.h"
#include "common/wire.h"

namespace tally {
namespace {

using Purpose = SliceKey::Purpose;

// A lane's result, and the batch that it is done with.
template <typename Result>
struct Ran {
  absl::StatusOr<Result> result;
  std::shared_ptr<const Batch> batch;
};

void MarkNonfinite(Totals& totals) {
  totals.loss = 0;
  totals.nonfinite = true;
}

}  // namespace

Lanes::Lanes(Outbox& out, const Workload& workload, bool leave_root, Observer& observer)
    : out_(out),
      workload_(workload),
      leave_root_(leave_root),
      observer_(observer),
      loader_(out, workload, [this](const absl::Status& error) { OnSliceFailed(error); }),
      seats_(workload.lanes) {
  for (size_t part = 0; part < workload.parts.size(); ++part) tracks_.push_back({NewSum()});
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
  for (Track& track : tracks_) track.sum.Lease(LeaseOf(step_));

  const Version version(lease.evaluation().version());
  const Range slices = Decode(lease.evaluation().slices());
  if (!lease.has_evaluation()) {
    evaluation_.reset();
  } else if (!evaluation_ || evaluation_->version != version || evaluation_->lease != slices) {
    std::set<int64_t> owed;
    for (int64_t slice = slices.lo; slice < slices.hi; ++slice) owed.insert(owed.end(), slice);
    evaluation_ = {version, slices, std::vector(tracks_.size(), owed)};
  }
  return absl::OkStatus();
}

void Lanes::RollBack() {
  ++rollbacks_;
  full_lease_ = short_lease_ = {};
  evaluation_.reset();
  held_.clear();
  for (Track& track : tracks_) track = {NewSum()};
  BeginStep(Step(0));
}

void Lanes::Report(proto::Pong::Worker& pong) {
  // A slice counts as done once every live part has had it.
  const int64_t live = std::max<int64_t>(1, std::ranges::count(tracks_, false, &Track::stopped));
  if (timed_slices_ >= live) {
    pong.set_slices(timed_slices_ / live);
    pong.set_seconds(
        absl::ToDoubleSeconds(std::exchange(timed_, {}) * (pong.slices() * live) / timed_slices_));
    timed_slices_ = 0;
  }
  pong.set_busy(computing_ > 0 || loader_.busy());
}

void Lanes::OnVersion(Version version, std::vector<Payload> chunks) {
  MoveTo(version);
  held_.insert(version);
  for (int part = 0; part < std::ssize(tracks_); ++part) {
    const Range range = workload_.layout.parts()[part].chunks;
    std::vector<Payload> own(std::make_move_iterator(chunks.begin() + range.lo),
                             std::make_move_iterator(chunks.begin() + range.hi));
    if (std::ranges::any_of(own, &Payload::empty)) tracks_[part].stopped = true;
    if (!tracks_[part].stopped) Load(part, version, std::move(own));
  }
}

void Lanes::Load(int part, Version version, std::vector<Payload> chunks) {
  Compute([&memory = *workload_.parts[part].program.memory,
           chunks = std::move(chunks)]() mutable { return memory.Load(std::move(chunks)); },
          [this, part, version,
           rollbacks = rollbacks_](absl::StatusOr<std::unique_ptr<Weights>> weights) {
            if (!weights.ok()) return Quit(weights.status());
            if (rollbacks == rollbacks_ && held_.contains(version))
              tracks_[part].weights[version] = *std::move(weights);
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
  for (Track& track : tracks_) {
    track.sum = NewSum();
    track.excused = false;
  }
  unsent_.clear();
}

StepSum Lanes::NewSum() const {
  StepSum sum(workload_.schedule.SlicesOf(step_).count(), leave_root_);
  sum.Lease(LeaseOf(step_));
  return sum;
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
    shards.Push(step_, finished.part, finished.node, finished.totals, std::move(finished.chunks));
  }
  ChooseVersions(shards);
  for (int part = 0; part < std::ssize(tracks_); ++part) {
    StepSum& sum = tracks_[part].sum;
    if (tracks_[part].stopped) Excuse(part, shards);
    while (std::optional<StepSum::Addition> addition = sum.TakeAddition())
      Add(part, *std::move(addition));
    while (std::optional<StepSum::Partial> partial = sum.TakeFinished())
      Read(part, *std::move(partial));
  }
  std::vector<SliceKey> upcoming = Upcoming();
  if (RunWhatCan(upcoming)) upcoming = Upcoming();
  loader_.Prepare(upcoming);
}

void Lanes::ChooseVersions(ShardLinks& shards) {
  std::set<Version> wanted;
  for (size_t part = 0; evaluation_ && part < tracks_.size(); ++part) {
    if (!tracks_[part].stopped && !evaluation_->owed[part].empty())
      wanted.insert(evaluation_->version);
  }
  if (training()) {
    wanted.insert(step_);
    if (held_.contains(step_) && step_ + 1 < workload_.schedule.end()) wanted.insert(step_ + 1);
  }
  std::erase_if(held_, [&](Version version) { return wanted.erase(version) == 0; });
  for (Track& track : tracks_) {
    std::erase_if(track.weights, [&](const auto& entry) { return !held_.contains(entry.first); });
  }
  shards.Pull(wanted);
}

// It falls to the holder of the first slice, whom the coordinator would blame for its absence.
void Lanes::Excuse(int part, ShardLinks& shards) {
  if (!held_.contains(step_) || !LeaseOf(step_).Contains(0) ||
      std::exchange(tracks_[part].excused, true))
    return;
  const Slicing slices = workload_.schedule.SlicesOf(step_);
  shards.Push(step_, part, SumTree(slices.count()).root(), {.examples = slices.examples()},
              std::vector<Payload>(workload_.parts[part].layout.num_chunks()));
}

std::vector<SliceKey> Lanes::Upcoming() const {
  const size_t depth = loader_.depth();
  std::vector<SliceKey> keys;
  for (size_t part = 0; part < tracks_.size(); ++part) {
    if (tracks_[part].stopped) continue;
    if (evaluation_) {
      for (const int64_t slice : evaluation_->owed[part] | std::views::take(depth)) {
        keys.push_back({Purpose::kEvaluate, evaluation_->version, slice});
      }
    }
    for (const int64_t slice : tracks_[part].sum.Owed(depth))
      keys.push_back({Purpose::kTrain, step_, slice});
  }
  std::ranges::sort(keys);
  keys.resize(std::min<size_t>(depth, std::ranges::unique(keys).begin() - keys.begin()));
  for (int64_t ahead = 1; keys.size() < depth && std::cmp_less_equal(ahead, depth); ++ahead) {
    const Range slices = LeaseOf(step_ + ahead);
    for (int64_t slice = slices.lo; slice < slices.hi && keys.size() < depth; ++slice) {
      keys.push_back({Purpose::kTrain, step_ + ahead, slice});
    }
  }
  return keys;
}

bool Lanes::Owes(int part, SliceKey key) const {
  if (tracks_[part].stopped) return false;
  if (key.purpose == Purpose::kEvaluate)
    return evaluation_ && evaluation_->owed[part].contains(key.slice);
  return key.step == step_ && tracks_[part].sum.Owes(key.slice);
}

bool Lanes::RunWhatCan(absl::Span<const SliceKey> upcoming) {
  bool started = false;
  for (const SliceKey key : upcoming) {
    const std::shared_ptr<const Batch> batch = seats_.any_idle() ? loader_.Get(key) : nullptr;
    if (batch == nullptr || !held_.contains(key.step)) break;
    const std::optional<int> lane =
        workload_.loads_ahead > 0 ? std::optional(workload_.FixedLaneOf(key)) : std::nullopt;
    for (int part = 0; part < std::ssize(tracks_); ++part) {
      const auto weights = tracks_[part].weights.find(key.step);
      if (weights == tracks_[part].weights.end() || !Owes(part, key)) continue;
      const std::optional<Seats::Place> place = seats_.Take(workload_.parts[part].program, lane);
      if (!place) continue;
      started = true;
      Turn turn{key, part, *place, batch, weights->second};
      key.purpose == Purpose::kTrain ? Train(std::move(turn)) : Evaluate(std::move(turn));
    }
  }
  return started;
}

void Lanes::Train(Turn turn) {
  tracks_[turn.part].sum.Claim(turn.key.slice);
  auto done = [this, part = turn.part, place = turn.place, sums = sums_,
               start = out_.now()](Ran<StepSum::Partial> ran) {
    seats_.Leave(place);
    ++timed_slices_;
    timed_ += out_.now() - start;
    if (!ran.result.ok()) return OnSliceFailed(ran.result.status());
    if (sums == sums_ && !examining_) tracks_[part].sum.Insert(*std::move(ran.result));
  };
  const Workload::Part& part = workload_.parts[turn.part];
  Compute(
      [&part, turn = std::move(turn), examining = examining_]() mutable {
        const auto& [key, unused, place, batch, weights] = turn;
        auto partial = [&]() -> absl::StatusOr<StepSum::Partial> {
          ASSIGN_OR_RETURN(std::unique_ptr<Buffer> gradient,
                           part.program.memory->Acquire(place.engine));
          ASSIGN_OR_RETURN(Totals totals, part.program.lanes[place.engine]->Train(
                                              {*batch, key.step, key.slice}, *weights, *gradient));
          if (part.marks_nonfinite && !std::isfinite(totals.loss)) {
            MarkNonfinite(totals);
          } else if (examining || !std::isfinite(totals.loss)) {
            RETURN_IF_ERROR(part.Examine(key, totals.loss, *gradient));
          }
          return StepSum::Partial{SumTree::Leaf(key.slice), std::move(gradient), std::move(totals)};
        }();
        return Ran<StepSum::Partial>{std::move(partial), std::move(turn.batch)};
      },
      std::move(done));
}

void Lanes::Evaluate(Turn turn) {
  if (evaluation_) evaluation_->owed[turn.part].erase(turn.key.slice);
  auto done = [this, key = turn.key, part = turn.part, place = turn.place,
               rollbacks = rollbacks_](Ran<Totals> ran) {
    seats_.Leave(place);
    if (!ran.result.ok()) return OnSliceFailed(ran.result.status());
    if (!std::isfinite(ran.result->loss)) {
      if (tracks_.size() == 1)
        return OnSliceFailed(Diverged(key.step - 1, "the evaluation loss is NaN or infinite"));
      MarkNonfinite(*ran.result);
    }
    if (rollbacks == rollbacks_) observer_.OnEvaluated(key.step, part, key.slice, *ran.result);
  };
  Engine& engine = *workload_.parts[turn.part].program.lanes[turn.place.engine];
  Compute(
      [&engine, turn = std::move(turn)]() mutable {
        absl::StatusOr<Totals> totals = engine.Evaluate(*turn.batch, *turn.weights, {});
        return Ran<Totals>{std::move(totals), std::move(turn.batch)};
      },
      std::move(done));
}

void Lanes::Add(int part, StepSum::Addition addition) {
  Compute(
      [&memory = *workload_.parts[part].program.memory,
       addition = std::move(addition)]() mutable -> absl::StatusOr<StepSum::Partial> {
        auto& [left, right] = addition;
        RETURN_IF_ERROR(memory.Add(*left.gradient, *right.gradient));
        return StepSum::Partial{
            {left.node.lo, right.node.hi}, std::move(left.gradient), left.totals + right.totals};
      },
      [this, part, sums = sums_](absl::StatusOr<StepSum::Partial> sum) {
        if (!sum.ok()) return Quit(sum.status());
        if (sums == sums_) tracks_[part].sum.Insert(*std::move(sum));
      });
}

void Lanes::Read(int part, StepSum::Partial partial) {
  Compute(
      [&workload = workload_, part,
       partial = std::move(partial)]() -> absl::StatusOr<FinishedNode> {
        ASSIGN_OR_RETURN(std::vector<Payload> chunks, workload.parts[part].Read(*partial.gradient));
        // An engine numbers the tensors of its own part from 0.
        Totals totals = partial.totals;
        const auto first = static_cast<int>(workload.layout.parts()[part].tensors.lo);
        for (const auto& [tensor, examples] : std::exchange(totals.absent, {}))
          totals.absent[first + tensor] = examples;
        return FinishedNode{part, partial.node, std::move(totals), std::move(chunks)};
      },
      [this, sums = sums_](absl::StatusOr<FinishedNode> finished) {
        if (!finished.ok()) return Quit(finished.status());
        if (sums == sums_) unsent_.push_back(*std::move(finished));
      });
}

void Lanes::OnSliceFailed(const absl::Status& error) {
  IsFaultOfTheJob(error) ? observer_.OnJobFailed(error) : Quit(error);
}

}  // namespace tally
