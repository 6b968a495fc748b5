#include "worker/lanes.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/protocol/wire.h"
#include "worker/sum_work.h"

namespace tally {
namespace {

using Purpose = SliceKey::Purpose;

constexpr int64_t kChunksAtOnce = 4;

}  // namespace

Lanes::Lanes(Outbox& out, const Workload& workload, bool leave_root, Observer& observer)
    : out_(out),
      workload_(workload),
      leave_root_(leave_root && !workload.adds_root),
      observer_(observer),
      loader_(out, workload, [this](const absl::Status& error) { OnSliceFailed(error); }),
      versions_(out, workload, [this](const absl::Status& error) { Quit(error); }),
      lanes_(workload.lanes) {
  OpenRounds();
}

template <typename Work, typename Done>
void Lanes::Compute(const char* name, Work work, Done done) {
  ++computing_;
  out_.Start({TaskKind::kCompute, name}, std::move(work),
             [this, done = std::move(done)](auto result) mutable {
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
  if (workload_.on_lease) workload_.on_lease(full_lease_, short_lease_);
  MoveTo(Step(lease.step()));
  for (auto& [step, round] : rounds_) {
    for (StepSum& sum : round.sums) sum.Lease(LeaseOf(step));
  }

  const Version version(lease.evaluation().version());
  const Range slices = Decode(lease.evaluation().slices());
  if (!lease.has_evaluation()) {
    evaluation_.reset();
  } else if (!evaluation_ || evaluation_->version != version || evaluation_->lease != slices) {
    std::set<int64_t> owed;
    for (int64_t slice = slices.lo; slice < slices.hi; ++slice) owed.insert(owed.end(), slice);
    evaluation_ = {version, slices, std::vector(parts(), owed)};
  }
  RequeueAll();
  return absl::OkStatus();
}

void Lanes::RollBack() {
  ++rollbacks_;
  full_lease_ = short_lease_ = {};
  evaluation_.reset();
  versions_.RollBack();
  step_ = Step(0);
  rounds_.clear();
  OpenRounds();
}

void Lanes::Report(proto::Pong::Worker& pong) {
  // A slice counts as done once every live part has had it.
  const int64_t live = std::max<int64_t>(1, versions_.live_parts());
  if (timed_slices_ >= live) {
    pong.set_slices(timed_slices_ / live);
    pong.set_seconds(
        absl::ToDoubleSeconds(std::exchange(timed_, {}) * (pong.slices() * live) / timed_slices_));
    timed_slices_ = 0;
  }
  stopwatch_.Report(*pong.mutable_step_time());
  pong.set_busy(computing_ > 0 || loader_.busy() || versions_.busy());
}

void Lanes::OnChunk(Version version, ChunkId chunk, Payload data) {
  versions_.OnChunk(version, chunk, std::move(data));
}

void Lanes::OnLoopState(Version version, LoopState state) {
  if (workload_.on_loop_state) workload_.on_loop_state(version, std::move(state));
}

void Lanes::OnVersion(Version version) {
  if (version == step_ + 1) stopwatch_.OnStep();
  MoveTo(version);
  const int64_t live = versions_.live_parts();
  versions_.OnWhole(version);
  if (versions_.live_parts() != live) RequeueAll();
}

void Lanes::OnGone(Version version, Step unfinished) {
  // A version stays the newest until its evaluation is complete.
  if (evaluation_ && evaluation_->version == version) evaluation_.reset();
  MoveTo(unfinished);
}

void Lanes::OnExamine(Step step) {
  if (step != step_ || !rounds_.contains(step) || rounds_.at(step).examining) return;
  rounds_.erase(step);
  OpenRounds();
  rounds_.at(step).examining = true;
}

void Lanes::MoveTo(Step step) {
  step_ = std::clamp(step, step_, workload_.schedule.end());
  rounds_.erase(rounds_.begin(), rounds_.lower_bound(step_));
  OpenRounds();
}

// In bands, a step can begin on the version that is still coming.
Step Lanes::LastOpenStep() const {
  return step_ + workload_.staleness + (workload_.in_bands() ? 1 : 0);
}

void Lanes::OpenRounds() {
  for (Step step = step_; step <= LastOpenStep() && step < workload_.schedule.end();
       step = step + 1) {
    if (rounds_.contains(step)) continue;
    Round& round = rounds_[step] = {++last_round_};
    for (const Workload::Part& part : workload_.parts) {
      round.sums.emplace_back(workload_.schedule.SlicesOf(step).count(), leave_root_, part.bands())
          .Lease(LeaseOf(step));
    }
    for (int part = 0; part < parts(); ++part) Requeue(round, part);
  }
}

void Lanes::Requeue(Round& round, int part) const {
  const std::vector<int64_t> owed = round.sums[part].Owed(1);
  const bool waits = !owed.empty() && !versions_.stopped_parts().contains(part);
  round.queue.Set(part, waits ? std::optional(owed[0]) : std::nullopt);
  round.changed.insert(part);
}

void Lanes::Requeue(Evaluation& evaluation, int part) const {
  const std::set<int64_t>& owed = evaluation.owed[part];
  const bool waits = !owed.empty() && !versions_.stopped_parts().contains(part);
  evaluation.queue.Set(part, waits ? std::optional(*owed.begin()) : std::nullopt);
}

void Lanes::RequeueAll() {
  for (int part = 0; part < parts(); ++part) {
    for (auto& [step, round] : rounds_) Requeue(round, part);
    if (evaluation_) Requeue(*evaluation_, part);
  }
}

Lanes::Round* Lanes::Find(Step step, int64_t id) {
  const auto found = rounds_.find(step);
  return found != rounds_.end() && found->second.id == id ? &found->second : nullptr;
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
  if (!rounds_.empty()) Deliver(rounds_.begin()->second, shards);
  ChooseVersions(shards);
  DropWhatIsInTheWay();

  for (auto& [step, round] : rounds_) AdvanceSums(step, round);
  for (std::unique_ptr<Run>& run : std::exchange(paused_, {})) Resume(std::move(run));
  std::vector<SliceKey> upcoming = Upcoming();
  if (RunWhatCan(upcoming)) upcoming = Upcoming();
  loader_.Prepare(upcoming);
  stopwatch_.Switch(ActivityNow(upcoming, shards), out_.now());
}

void Lanes::AdvanceSums(Step step, Round& round) {
  for (const int part : std::exchange(round.changed, {})) {
    StepSum& sum = round.sums[part];
    while (std::optional<StepSum::Addition> addition = sum.TakeAddition())
      Add(step, part, *std::move(addition));
    while (std::optional<StepSum::Partial> partial = sum.TakeFinished()) {
      Read(step, part, *partial, workload_.parts[part].ChunksFrom(partial->band));
      round.changed.insert(part);  // That settles which nodes its other bands form.
    }
  }
}

void Lanes::Deliver(Round& oldest, ShardLinks& shards) {
  if (!oldest.failure.ok()) return observer_.OnJobFailed(oldest.failure);
  for (ShardLinks::Piece& piece : std::exchange(oldest.unsent, {}))
    shards.Push(step_, std::move(piece));
  // To speak for a stopped part falls to the holder of the first slice, whom the coordinator would
  // blame for its absence.
  const std::set<int>& stopped = versions_.stopped_parts();
  if (oldest.excused.size() == stopped.size() || !LeaseOf(step_).Contains(0)) return;
  for (const int part : stopped) {
    if (!oldest.excused.insert(part).second) continue;
    const Slicing slices = workload_.schedule.SlicesOf(step_);
    shards.Push(step_, {part,
                        SumTree(slices.count()).root(),
                        {.examples = slices.examples()},
                        0,
                        std::vector<Payload>(workload_.parts[part].layout.num_chunks())});
  }
}

Stopwatch::Activity Lanes::ActivityNow(absl::Span<const SliceKey> upcoming,
                                       const ShardLinks& shards) const {
  if (evaluation_ || !training()) return {};
  const bool could_run = !upcoming.empty() && versions_.IsWhole(workload_.BasisOf(upcoming[0]));
  const double running = 1 - static_cast<double>(lanes_.idle() + paused_.size()) / workload_.lanes;
  if (could_run && loader_.Get(upcoming[0]) == nullptr)
    return {.data = 1 - running, .compute = running};
  // Beside a shard on the same device, to wait for it is mostly to wait for the backward pass.
  if (running > 0 || workload_.lends) return {.compute = 1};
  if (could_run || !versions_.IsWhole(step_) || shards.IsArriving(step_ + 1)) return {.wait = 1};
  return {.push = 1};
}

void Lanes::ChooseVersions(ShardLinks& shards) {
  std::set<Version> wanted;
  if (evaluation_ && !evaluation_->queue.empty()) wanted.insert(evaluation_->version);
  if (training()) {
    for (Version version = workload_.BasisOf({Purpose::kTrain, step_}); version <= step_;
         version = version + 1)
      wanted.insert(version);
    if (versions_.IsWhole(step_) && step_ + 1 < workload_.schedule.end()) wanted.insert(step_ + 1);
  }
  shards.Pull(versions_.Keep(std::move(wanted)));
}

std::vector<SliceKey> Lanes::Upcoming() const {
  const size_t depth = loader_.depth();
  std::vector<SliceKey> keys;
  // The part that is furthest behind speaks for all.
  if (evaluation_ && !evaluation_->queue.empty()) {
    const std::set<int64_t>& owed = evaluation_->owed[evaluation_->queue.front()];
    for (const int64_t slice : owed | std::views::take(depth))
      keys.push_back({Purpose::kEvaluate, evaluation_->version, slice});
  }
  for (const auto& [step, round] : rounds_) {
    if (round.queue.empty()) continue;
    for (const int64_t slice : round.sums[round.queue.front()].Owed(depth - keys.size()))
      keys.push_back({Purpose::kTrain, step, slice});
  }
  for (int64_t ahead = 1; keys.size() < depth && std::cmp_less_equal(ahead, depth); ++ahead) {
    const Step step = LastOpenStep() + ahead;
    const Range slices = LeaseOf(step);
    for (int64_t slice = slices.lo; slice < slices.hi && keys.size() < depth; ++slice) {
      keys.push_back({Purpose::kTrain, step, slice});
    }
  }
  return keys;
}

const PartQueue* Lanes::QueueFor(SliceKey key) const {
  if (key.purpose == Purpose::kEvaluate) return evaluation_ ? &evaluation_->queue : nullptr;
  const auto found = rounds_.find(key.step);
  return found == rounds_.end() ? nullptr : &found->second.queue;
}

bool Lanes::Owes(int part, SliceKey key) const {
  return key.purpose == Purpose::kEvaluate ? evaluation_->owed[part].contains(key.slice)
                                           : rounds_.at(key.step).sums[part].Owes(key.slice);
}

void Lanes::PreferFolding(absl::Span<SliceKey> keys) const {
  const SliceKey first = keys.front();
  if (parts() > 1 || !workload_.parts[0].compiled.folds || first.purpose != Purpose::kTrain ||
      !rounds_.contains(first.step)) {
    return;
  }
  const StepSum& sum = rounds_.at(first.step).sums[0];
  const auto end = std::ranges::find_if(
      keys, [&](SliceKey key) { return key.step != first.step || !loader_.Get(key); });
  const auto best = std::ranges::min_element(keys.begin(), end, {},
                                             [&](SliceKey key) { return sum.TurnOf(key.slice); });
  if (best != end) std::rotate(keys.begin(), best, best + 1);
}

bool Lanes::RunWhatCan(std::vector<SliceKey> upcoming) {
  bool started = false;
  for (size_t next = 0; next < upcoming.size() && lanes_.idle() > 0; ++next) {
    PreferFolding(absl::MakeSpan(upcoming).subspan(next));
    const SliceKey key = upcoming[next];
    const std::shared_ptr<const Batch> batch = loader_.Get(key);
    if (batch == nullptr) break;
    const Version basis = workload_.BasisOf(key);
    if (!versions_.IsWhole(basis) &&
        (key.purpose == Purpose::kEvaluate || versions_.LoadedBands(0, basis) == 0))
      break;
    const std::optional<int> lane =
        workload_.lane_of ? std::optional(workload_.lane_of(key)) : std::nullopt;
    const PartQueue* queue = QueueFor(key);
    if (queue == nullptr) continue;
    queue->ForEachUpTo(key.slice, [&](int part) {
      const int needed = key.purpose == Purpose::kTrain ? 1 : workload_.parts[part].bands();
      if (versions_.LoadedBands(part, basis) < needed || !Owes(part, key)) return true;
      const std::optional<LanePool::Place> place =
          lanes_.Take(workload_.parts[part].compiled, lane);
      if (!place) return true;
      started = true;
      Turn turn{key, part, *place, batch, versions_.Use(part, basis)};
      key.purpose == Purpose::kTrain ? Train(std::move(turn)) : Evaluate(std::move(turn));
      return lanes_.idle() > 0;
    });
  }
  return started;
}

void Lanes::Train(Turn turn) {
  Round& round = rounds_.at(turn.key.step);
  round.sums[turn.part].Claim(turn.key.slice);
  Requeue(round, turn.part);
  const Workload::Part& part = workload_.parts[turn.part];
  Resume(std::make_unique<Run>(SliceWork(part, std::move(turn), round.examining), round.id));
}

bool Lanes::HasWorkBefore(Step step) const {
  if (evaluation_ && !evaluation_->owed[0].empty()) return true;
  return std::any_of(rounds_.begin(), rounds_.lower_bound(step),
                     [](const auto& entry) { return !entry.second.sums[0].Owed(1).empty(); });
}

void Lanes::DropWhatIsInTheWay() {
  std::erase_if(paused_, [&](const std::unique_ptr<Run>& run) {
    const Turn& turn = run->work.turn();
    if (Round* round = Find(turn.key.step, run->round)) {
      if (!run->work.is_going_forward()) return false;
      // The weights that it waits for may never come, or only once the earlier work is done.
      const Version basis = workload_.BasisOf(turn.key);
      if (versions_.IsFilling(basis, *turn.weights) &&
          (versions_.IsWhole(basis) || !HasWorkBefore(turn.key.step)))
        return false;
      round->sums[turn.part].Unclaim(turn.key.slice);
      Requeue(*round, turn.part);
    }
    lanes_.Leave(turn.place);
    return true;
  });
}

void Lanes::Resume(std::unique_ptr<Run> run) {
  SliceWork& work = run->work;
  const Turn& turn = work.turn();
  const Workload::Part& part = workload_.parts[turn.part];
  int bands = part.bands();
  if (work.is_going_forward()) {
    bands = versions_.LoadedBands(turn.part, workload_.BasisOf(turn.key));
    if (bands == work.passed()) return paused_.push_back(std::move(run));
    Round& round = rounds_.at(turn.key.step);
    if (bands == part.bands() && part.compiled.folds && !round.examining)
      work.FoldOnto(round.sums[turn.part].TakeAddends(turn.key.slice));
  }
  Compute(
      "compute", [&work, bands] { return work.RunPass(bands); },
      [this, run = std::move(run), start = out_.now()](auto sum) mutable {
        run->time += out_.now() - start;
        OnPass(std::move(run), std::move(sum));
      });
}

void Lanes::OnPass(std::unique_ptr<Run> run, absl::StatusOr<std::optional<StepSum::Partial>> sum) {
  const Turn& turn = run->work.turn();
  Round* round = Find(turn.key.step, run->round);
  if (!sum.ok() && (round == nullptr || !IsFaultOfTheJob(sum.status()))) {
    OnSliceFailed(sum.status());
  } else if (!sum.ok()) {
    round->failure.Update(sum.status());
  } else if (std::optional<StepSum::Partial>& band = *sum;
             band && round != nullptr && !round->examining) {
    round->sums[turn.part].Insert(*std::move(band));
    round->changed.insert(turn.part);
  }
  if (sum.ok() && !run->work.is_done()) return paused_.push_back(std::move(run));
  lanes_.Leave(turn.place);
  ++timed_slices_;
  timed_ += run->time;
}

void Lanes::Evaluate(Turn turn) {
  evaluation_->owed[turn.part].erase(turn.key.slice);
  Requeue(*evaluation_, turn.part);
  // The machine's own turn is the one to let go of the batch.
  auto work = [&engine = *workload_.parts[turn.part].compiled.engines[turn.place.engine],
               &batch = *turn.batch,
               &weights = *turn.weights] { return engine.Evaluate(batch, weights, {}); };
  Compute(
      "evaluate", work,
      [this, turn = std::move(turn), rollbacks = rollbacks_](absl::StatusOr<Totals> totals) {
        const SliceKey key = turn.key;
        lanes_.Leave(turn.place);
        if (!totals.ok()) return OnSliceFailed(totals.status());
        if (!std::isfinite(totals->loss)) {
          if (parts() == 1)
            return OnSliceFailed(Diverged(key.step - 1, "the evaluation loss is NaN or infinite"));
          MarkNonfinite(*totals);
        }
        if (rollbacks == rollbacks_) observer_.OnEvaluated(key.step, turn.part, key.slice, *totals);
      });
}

void Lanes::Add(Step step, int part, StepSum::Addition addition) {
  Compute(
      "add",
      [&compiled = workload_.parts[part].compiled, addition = std::move(addition)]() mutable {
        return AddUp(compiled, std::move(addition));
      },
      [this, step, id = rounds_.at(step).id, part](absl::StatusOr<StepSum::Partial> sum) {
        if (!sum.ok()) return Quit(sum.status());
        Round* round = Find(step, id);
        if (round == nullptr) return;
        round->sums[part].Insert(*std::move(sum));
        round->changed.insert(part);
      });
}

void Lanes::Read(Step step, int part, const StepSum::Partial& partial, Range chunks) {
  // A band goes at once, ahead of its lane's next leg; and to lend chunks takes no time.
  const Range last = workload_.in_bands() || workload_.lends
                         ? chunks
                         : chunks.Within({chunks.hi - kChunksAtOnce, chunks.hi});
  Compute(
      "read gradient",
      [&workload = workload_, part, partial, last] {
        return ReadPiece(workload, part, partial, last);
      },
      [this, step, id = rounds_.at(step).id, part, partial,
       rest = Range{chunks.lo, last.lo}](absl::StatusOr<ShardLinks::Piece> piece) {
        if (!piece.ok()) return Quit(piece.status());
        Round* round = Find(step, id);
        if (round == nullptr) return;
        round->unsent.push_back(*std::move(piece));
        if (!rest.empty()) Read(step, part, partial, rest);
      });
}

void Lanes::OnSliceFailed(const absl::Status& error) {
  IsFaultOfTheJob(error) ? observer_.OnJobFailed(error) : Quit(error);
}

}  // namespace tally
