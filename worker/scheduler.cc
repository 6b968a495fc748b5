#include "worker/scheduler.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "common/protocol/wire.h"

namespace tally {
namespace {

using Purpose = SliceKey::Purpose;

}  // namespace

Scheduler::Scheduler(Outbox& out, const Workload& workload, bool leave_root,
                     SliceRunner::Observer& observer)
    : out_(out),
      workload_(workload),
      observer_(observer),
      versions_(out, workload, [&out](const absl::Status& error) { out.Finish(error); }),
      steps_(workload, versions_.stopped_parts(), leave_root && !workload.adds_root),
      runner_(out, workload, versions_, steps_, observer),
      hooks_(out, workload, versions_,
             [this](const absl::StatusOr<proto::Decision>& decision) {
               decision.ok() ? observer_.OnDecided(*decision)
                             : runner_.OnSliceFailed(decision.status());
             }),
      loader_(out, workload, [this](const absl::Status& error) { runner_.OnSliceFailed(error); }),
      rows_(out, workload, loader_),
      pusher_(out, workload, steps_) {}

absl::Status Scheduler::OnLease(const proto::Lease& lease) {
  const Schedule& schedule = workload_.plan.schedule;
  const auto fits = [](const proto::Range& range, const Slicing& slices) {
    return range.lo() <= range.hi() && Range{0, slices.count()}.Contains(Decode(range));
  };
  if (!fits(lease.full_step(), schedule.full_step()) ||
      !fits(lease.short_step(), schedule.short_step()) ||
      !fits(lease.evaluation().slices(), workload_.evaluation)) {
    return Malformed("a lease names slices that the job does not have");
  }
  if (workload_.on_lease) workload_.on_lease(Decode(lease.full_step()), Decode(lease.short_step()));
  steps_.MoveTo(Step(lease.step()));
  steps_.Lease(Decode(lease.full_step()), Decode(lease.short_step()));

  const WeightsId weights(Version(lease.evaluation().version()), lease.evaluation().ema());
  const Range slices = Decode(lease.evaluation().slices());
  if (!lease.has_evaluation()) {
    evaluation_.reset();
  } else if (!evaluation_ || evaluation_->weights() != weights || evaluation_->lease() != slices) {
    evaluation_.emplace(weights, slices, workload_.plan.num_parts())
        .LeaveOut(versions_.stopped_parts());
  }
  return absl::OkStatus();
}

void Scheduler::RollBack() {
  runner_.RollBack();
  hooks_.RollBack();
  evaluation_.reset();
  versions_.RollBack();
  rows_.RollBack();
  steps_.RollBack();
}

void Scheduler::Report(proto::Pong::Worker& pong) {
  runner_.Report(pong);
  stopwatch_.Report(*pong.mutable_step_time());
  pong.set_busy(runner_.busy() || hooks_.busy() || pusher_.busy() || loader_.busy() ||
                versions_.busy());
}

void Scheduler::OnChunk(WeightsId weights, ChunkId chunk, Payload data) {
  versions_.OnChunk(weights, chunk, std::move(data));
}

void Scheduler::OnLoopState(Version version, LoopState state) {
  hooks_.OnLoopState(version, std::move(state));
}

void Scheduler::OnWhole(WeightsId weights) {
  const Version version = weights.version;
  if (version == steps_.oldest() + 1) stopwatch_.OnStep();
  steps_.MoveTo(version);
  const int64_t live = versions_.live_parts();
  versions_.OnWhole(weights);
  if (versions_.live_parts() == live) return;
  steps_.RequeueAll();
  if (evaluation_) evaluation_->LeaveOut(versions_.stopped_parts());
}

void Scheduler::OnGone(Version version, Step unfinished) {
  // A version stays the newest until its evaluation is complete.
  if (evaluation_ && evaluation_->weights().version == version) evaluation_.reset();
  hooks_.OnGone(version);
  steps_.MoveTo(unfinished);
}

void Scheduler::Advance(ShardLinks& shards) {
  if (!steps_.all().empty()) {
    const absl::Status& failure = steps_.all().begin()->second.failure;
    if (!failure.ok()) return observer_.OnJobFailed(failure);
  }
  pusher_.Push(shards, versions_.stopped_parts());
  hooks_.Advance();
  ChooseVersions(shards);
  runner_.DropBlocked(owes_evaluation());
  pusher_.Advance();
  runner_.ResumeAll();
  std::vector<SliceKey> upcoming = Upcoming();
  rows_.Advance(upcoming, steps_.oldest(), shards.rows());
  if (RunWhatCan(upcoming)) upcoming = Upcoming();
  loader_.Prepare(upcoming);
  stopwatch_.Switch(ActivityNow(upcoming, shards), out_.now());
}

WeightsId Scheduler::BasisOf(SliceKey key) const {
  return key.purpose == Purpose::kEvaluate ? evaluation_->weights() : workload_.BasisOf(key);
}

void Scheduler::ChooseVersions(ShardLinks& shards) {
  std::set<WeightsId> wanted;
  if (owes_evaluation()) wanted.insert(evaluation_->weights());
  if (const std::optional<Version> version = hooks_.wanted()) wanted.insert(*version);
  if (steps_.training()) {
    const Step step = steps_.oldest();
    for (Version version = workload_.BasisOf({Purpose::kTrain, step}); version <= step;
         version = version + 1)
      wanted.insert(version);
    if (versions_.IsWhole(step) && step + 1 < workload_.plan.schedule.end())
      wanted.insert(step + 1);
  }
  shards.Pull(versions_.Keep(std::move(wanted)));
}

std::vector<SliceKey> Scheduler::Upcoming() const {
  const size_t depth = loader_.depth();
  std::vector<SliceKey> keys;
  // The part that is furthest behind speaks for all.
  if (owes_evaluation()) {
    for (const int64_t slice :
         evaluation_->owed(evaluation_->queue().front()) | std::views::take(depth))
      keys.push_back({Purpose::kEvaluate, evaluation_->weights().version, slice});
  }
  for (const auto& [step, work] : steps_.all()) {
    if (work.queue.empty()) continue;
    for (const int64_t slice : work.sums[work.queue.front()].Owed(depth - keys.size()))
      keys.push_back({Purpose::kTrain, step, slice});
  }
  for (int64_t ahead = 1; keys.size() < depth && std::cmp_less_equal(ahead, depth); ++ahead) {
    const Step step = steps_.last() + ahead;
    const Range slices = steps_.LeaseOf(step);
    for (int64_t slice = slices.lo; slice < slices.hi && keys.size() < depth; ++slice) {
      keys.push_back({Purpose::kTrain, step, slice});
    }
  }
  return keys;
}

const PartQueue* Scheduler::QueueFor(SliceKey key) const {
  if (key.purpose == Purpose::kEvaluate) return evaluation_ ? &evaluation_->queue() : nullptr;
  const auto found = steps_.all().find(key.step);
  return found == steps_.all().end() ? nullptr : &found->second.queue;
}

bool Scheduler::Owes(int part, SliceKey key) const {
  return key.purpose == Purpose::kEvaluate ? evaluation_->owed(part).contains(key.slice)
                                           : steps_.all().at(key.step).sums[part].Owes(key.slice);
}

void Scheduler::PreferFolding(absl::Span<SliceKey> keys) const {
  const SliceKey first = keys.front();
  if (workload_.parts.size() > 1 || !workload_.parts[0].compiled.folds ||
      first.purpose != Purpose::kTrain || !steps_.all().contains(first.step)) {
    return;
  }
  const StepSum& sum = steps_.all().at(first.step).sums[0];
  const auto end = std::ranges::find_if(
      keys, [&](SliceKey key) { return key.step != first.step || !loader_.Get(key); });
  const auto best = std::ranges::min_element(
      keys.begin(), end, {}, [&](SliceKey key) { return sum.FoldingOf(key.slice); });
  if (best != end) std::rotate(keys.begin(), best, best + 1);
}

bool Scheduler::RunWhatCan(std::vector<SliceKey> upcoming) {
  LanePool& lanes = runner_.lanes();
  bool started = false;
  for (size_t next = 0; next < upcoming.size() && lanes.idle() > 0; ++next) {
    PreferFolding(absl::MakeSpan(upcoming).subspan(next));
    const SliceKey key = upcoming[next];
    const std::shared_ptr<const Batch> batch = loader_.Get(key);
    if (batch == nullptr || (key.purpose == Purpose::kTrain && hooks_.HoldsBack(key.step))) break;
    if (rows_.Lacks(key)) break;
    const WeightsId basis = BasisOf(key);
    if (!versions_.IsWhole(basis) &&
        (key.purpose == Purpose::kEvaluate || versions_.LoadedPasses(0, basis) == 0))
      break;
    const std::optional<int> lane =
        workload_.lane_of ? std::optional(workload_.lane_of(key)) : std::nullopt;
    const PartQueue* queue = QueueFor(key);
    if (queue == nullptr) continue;
    queue->ForEachUpTo(key.slice, [&](int part) {
      const int needed = key.purpose == Purpose::kTrain ? 1 : workload_.parts[part].passes();
      if (versions_.LoadedPasses(part, basis) < needed || !Owes(part, key)) return true;
      const std::optional<LanePool::Place> place = lanes.Take(workload_.parts[part].compiled, lane);
      if (!place) return true;
      started = true;
      Start({key, part, *place, batch, versions_.Use(part, basis), rows_.Get(key)});
      return lanes.idle() > 0;
    });
  }
  return started;
}

void Scheduler::Start(Assignment assignment) {
  if (assignment.key.purpose == Purpose::kTrain) return runner_.Train(std::move(assignment));
  evaluation_->Claim(assignment.part, assignment.key.slice);
  runner_.Evaluate(std::move(assignment), evaluation_->weights());
}

Stopwatch::Activity Scheduler::ActivityNow(absl::Span<const SliceKey> upcoming,
                                           const ShardLinks& shards) const {
  if (evaluation_ || !steps_.training() || hooks_.HoldsBack(steps_.oldest())) return {};
  const bool could_run = !upcoming.empty() && versions_.IsWhole(workload_.BasisOf(upcoming[0]));
  const double running = runner_.utilization();
  if (could_run && loader_.Get(upcoming[0]) == nullptr)
    return {.data = 1 - running, .compute = running};
  // Beside a shard on the same device, to wait for it is mostly to wait for the backward pass.
  if (running > 0 || workload_.lends) return {.compute = 1};
  const Step step = steps_.oldest();
  if (could_run || !versions_.IsWhole(step) || shards.IsArriving(step + 1)) return {.wait = 1};
  return {.push = 1};
}

}  // namespace tally
