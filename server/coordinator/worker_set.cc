#include "server/coordinator/worker_set.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"
#include "server/coordinator/recent_times.h"

namespace tally {
namespace {

constexpr int kMaxLanes = 1 << 16;
constexpr size_t kMaxName = 100;
constexpr size_t kDepartedShown = 64;

// Timings are noisy, and uneven shares make more nodes to push. So workers count as equals unless
// one is this much slower, and leases stand unless new ones would take this share of their time.
constexpr double kSlower = 1.3;
constexpr double kWorthDealing = 0.85;

// Stands for the seconds of a slice while nobody has been timed.
constexpr double kUntimed = 1e-9;
// For a first step, in which the network and the servers are cold too.
constexpr double kLeastGuess = 15;

}  // namespace

int WorkerSet::ready() const {
  return static_cast<int>(std::ranges::count_if(
      workers_, [](const auto& entry) { return entry.second.session.ready; }));
}

std::vector<LinkId> WorkerSet::ReadyLinks() const {
  std::vector<LinkId> links;
  for (const bool shows_output : {true, false}) {
    for (const auto& [id, worker] : workers_) {
      const Worker::Session& session = worker.session;
      if (session.ready && session.link && worker.shows_output == shows_output)
        links.push_back(*session.link);
    }
  }
  return links;
}

std::string WorkerSet::Title(WorkerId id) const {
  return absl::StrCat("worker ", id, " (", workers_.at(id).name, ")");
}

void WorkerSet::OnHello(LinkId link, WorkerId id, const std::string& name) {
  if (id <= WorkerId(0) || id > last_id_) id = last_id_ = last_id_ + 1;
  // It may notice a broken link before this side does.
  if (const std::optional<LinkId> old = workers_[id].session.link) {
    out_.Close(*old);
    Remove(*old);
  }
  Worker& worker = workers_[id];
  worker.name = Printable(name.substr(0, kMaxName));
  worker.session.link = link;
  worker.liveness.Revive(out_.now());
  ids_[link] = id;
  all_welcomed_to_ = 0;
}

absl::Status WorkerSet::CheckReady(LinkId link, const proto::Ready& ready) const {
  if (workers_.at(ids_.at(link)).session.generation == 0 || ready.lanes() < 1 ||
      ready.lanes() > kMaxLanes || ready.arithmetic().hash().empty()) {
    return Malformed("a worker cannot be ready now, with that many lanes, or without a class");
  }
  // The deadline of its first slice follows from this.
  if (!IsPlausibleTime(ready.seconds())) return Malformed("a worker cannot have taken that long");
  return absl::OkStatus();
}

void WorkerSet::OnReady(LinkId link, const proto::Ready& ready) {
  Worker& worker = workers_[ids_.at(link)];
  if (std::exchange(worker.session.ready, true)) return;
  changed_ = true;
  worker.lanes = ready.lanes();
  worker.opening_seconds = ready.seconds();
  worker.shows_output = ready.shows_output();
  worker.arithmetic = DescribeClass(ready.arithmetic());
  events_.Note(Title(link), " joined with ", Count(worker.lanes, "lane"));
}

void WorkerSet::OnPong(LinkId link, const proto::Pong& pong) {
  Worker& worker = workers_[ids_.at(link)];
  worker.liveness.OnPong(pong.number(), out_.now());
  worker.health.OnPong(pong.worker(), out_.now());
  const proto::StepTime& time = pong.worker().step_time();

  if (time.compute() > 0 &&
      std::ranges::all_of(std::array{time.data(), time.compute(), time.push(), time.wait()},
                          IsPlausibleTime)) {
    worker.step_time = time;
  }
}

void WorkerSet::Remove(LinkId link) {
  const auto entry = ids_.extract(link);
  if (entry.empty()) return;
  const WorkerId id = entry.mapped();
  Worker& worker = workers_[id];
  if (std::exchange(worker.session, {}).ready) {
    changed_ = true;
    events_.Note(Title(id), " left");
  }
  if (worker.lanes == 0) workers_.erase(id);
  ForgetOldestDeparted();
}

void WorkerSet::ForgetOldestDeparted() {
  if (workers_.size() <= ids_.size() + kDepartedShown) return;
  workers_.erase(
      std::ranges::find_if(workers_, [](const auto& entry) { return !entry.second.session.link; }));
}

void WorkerSet::Credit(WorkerId worker, int64_t slices) {
  if (const auto found = workers_.find(worker); found != workers_.end()) {
    found->second.slices += slices;
  }
}

void WorkerSet::Heartbeat() {
  for (const auto& [link, id] : ids_) workers_[id].liveness.Ping(out_, link);
  changed_ = changed_ || WouldGainByDealing();
}

void WorkerSet::UnbenchRecovered() {
  for (auto& [id, worker] : workers_) {
    if (!worker.health.benched() || !worker.in_reach() || !worker.health.HasRecovered(out_.now()))
      continue;
    worker.health.Unbench();
    changed_ = true;
    events_.Note(Title(id), " gets slices again");
  }
}

void WorkerSet::Welcome(const proto::Welcome& welcome) {
  const uint32_t generation = welcome.generation();
  if (std::exchange(all_welcomed_to_, generation) == generation) return;
  for (const auto& [link, id] : ids_) {
    Worker::Session& session = workers_[id].session;
    if (std::exchange(session.generation, generation) == generation) continue;
    proto::Welcome& message = *out_.Send(link).mutable_welcome();
    message = welcome;
    message.set_worker(id.value());
    changed_ = changed_ || session.ready;
  }
}

bool WorkerSet::Lease(Step step, const std::optional<Evaluation>& evaluation) {
  const std::optional<WeightsId> weights =
      evaluation ? std::optional(evaluation->weights()) : std::nullopt;
  if (!changed_ && weights == leased_evaluation_) return false;
  changed_ = false;
  leased_evaluation_ = weights;
  EnsureOneIsActive();

  const std::vector<WorkerSpeed> speeds = Speeds();
  const Range missing = evaluation ? evaluation->missing() : Range{};
  const std::vector<Range> full = DealSlices(schedule_.full_step().count(), speeds);
  const std::vector<Range> last = DealSlices(schedule_.short_step().count(), speeds);
  const std::vector<Range> evaluated = DealSlices(missing.size(), speeds);

  size_t next = 0;
  for (auto& [id, worker] : workers_) {
    Worker::Session& session = worker.session;
    if (!session.ready) continue;
    session.full_step = session.short_step = session.evaluation = {};
    if (worker.is_active()) {
      session.full_step = full[next];
      session.short_step = last[next];
      session.evaluation = {missing.lo + evaluated[next].lo, missing.lo + evaluated[next].hi};
      ++next;
    }
    if (decision_) *out_.Send(*session.link).mutable_decision() = *decision_;
    proto::Lease& lease = *out_.Send(*session.link).mutable_lease();
    lease.set_step(step.value());
    Encode(session.full_step, *lease.mutable_full_step());
    Encode(session.short_step, *lease.mutable_short_step());
    if (!session.evaluation.empty()) {
      lease.mutable_evaluation()->set_version(weights->version.value());
      lease.mutable_evaluation()->set_ema(weights->ema);
      Encode(session.evaluation, *lease.mutable_evaluation()->mutable_slices());
    }
  }

  return true;
}

void WorkerSet::EnsureOneIsActive() {
  Worker* best = nullptr;
  const auto rank = [](const Worker& worker) {
    return std::pair(!worker.in_reach(), worker.health.benched_at());
  };
  for (auto& [id, worker] : workers_) {
    if (worker.is_active()) return;
    if (worker.session.ready && (best == nullptr || rank(worker) < rank(*best))) best = &worker;
  }
  if (best != nullptr) best->health.Unbench();
}

std::vector<WorkerSpeed> WorkerSet::Speeds() const {
  std::vector<WorkerSpeed> speeds;
  std::optional<double> fastest;
  for (const auto& [id, worker] : workers_) {
    if (!worker.is_active()) continue;
    const std::optional<double> seconds = worker.health.seconds_per_slice();
    speeds.push_back({worker.lanes, seconds.value_or(0)});
    if (seconds && (!fastest || *seconds < *fastest)) fastest = seconds;
  }
  for (WorkerSpeed& speed : speeds) {
    if (!fastest || speed.seconds < kSlower * *fastest) speed.seconds = fastest.value_or(kUntimed);
    // The parts of one slice spread over several lanes.
    const auto abreast = static_cast<int>(CeilDiv(speed.lanes, parts_));
    speed = {abreast, speed.seconds * abreast / speed.lanes};
  }
  return speeds;
}

double WorkerSet::PlannedSeconds() const {
  const std::vector<WorkerSpeed> speeds = Speeds();
  double seconds = 0;
  size_t next = 0;
  for (const auto& [id, worker] : workers_) {
    if (worker.is_active())
      seconds = std::max(seconds, speeds[next++].SecondsFor(worker.session.full_step));
  }
  return seconds;
}

bool WorkerSet::WouldGainByDealing() const {
  const std::vector<WorkerSpeed> speeds = Speeds();
  const std::vector<Range> ranges = DealSlices(schedule_.full_step().count(), speeds);
  double seconds = 0;
  for (size_t i = 0; i < speeds.size(); ++i) {
    seconds = std::max(seconds, speeds[i].SecondsFor(ranges[i]));
  }
  return seconds < kWorthDealing * PlannedSeconds();
}

double WorkerSet::GuessSeconds() const {
  double seconds = kLeastGuess;
  for (const auto& [id, worker] : workers_) {
    if (!worker.is_active()) continue;
    if (worker.liveness.silent()) return 0;
    const WorkerSpeed speed{worker.lanes, worker.opening_seconds};
    seconds = std::max(seconds, speed.SecondsFor(worker.session.full_step));
  }
  return seconds;
}

std::optional<WorkerId> WorkerSet::HolderOf(Owed owed) const {
  for (const auto& [id, worker] : workers_) {
    const Worker::Session& session = worker.session;
    const Range held = !owed.step                     ? session.evaluation
                       : schedule_.IsFull(*owed.step) ? session.full_step
                                                      : session.short_step;
    if (held.Contains(owed.slice)) return id;
  }
  return std::nullopt;
}

std::string WorkerSet::Describe(Owed owed) const {
  const std::optional<WorkerId> holder = HolderOf(owed);
  return absl::StrCat("slice ", owed.slice, " of ",
                      owed.step ? absl::StrCat("step ", *owed.step + 1) : "the evaluation",
                      holder ? " from " + Title(*holder) : "");
}

bool WorkerSet::BenchFor(Owed overdue) {
  const std::optional<WorkerId> holder = HolderOf(overdue);
  const auto could_do_better = [&](const auto& entry) {
    return entry.first != holder && entry.second.in_reach();
  };
  if (!holder || std::ranges::none_of(workers_, could_do_better)) return false;
  events_.Note(Describe(overdue), " is overdue; others take its slices");
  for (auto& [id, worker] : workers_) {
    if (worker.is_active() && (id == holder || !worker.in_reach())) worker.health.Bench(out_.now());
  }
  changed_ = true;
  return true;
}

void WorkerSet::Describe(proto::JobStatus& status) const {
  const auto slice = static_cast<double>(schedule_.full_step().Slice(0).size());
  int64_t lanes = 0;
  for (const auto& [id, worker] : workers_) {
    proto::WorkerStatus& entry = *status.add_workers();
    entry.set_id(id.value());
    entry.set_name(worker.name);
    entry.set_connected(worker.session.link.has_value());
    entry.set_lanes(worker.lanes);
    entry.set_share(worker.session.full_step.size());
    entry.set_slices(worker.slices);
    entry.set_class_(worker.arithmetic);
    entry.set_last_heard_seconds(worker.liveness.SecondsSinceHeard(out_.now()));
    entry.set_benched(worker.health.benched());
    if (const std::optional<double> seconds = worker.health.seconds_per_slice()) {
      entry.set_examples_per_second(slice * worker.lanes / *seconds);
    }
    if (worker.session.ready) lanes += worker.lanes;
    const auto work = [](const proto::StepTime& time) { return time.data() + time.compute(); };
    if (worker.step_time && !worker.session.full_step.empty() &&
        work(*worker.step_time) > work(status.step_time())) {
      *status.mutable_step_time() = *worker.step_time;
    }
  }
  status.set_parallelism(DescribeParallelism(schedule_.full_step(), lanes, parts_));
}

}  // namespace tally
