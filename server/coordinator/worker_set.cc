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

int Roster::ready() const {
  return static_cast<int>(
      std::ranges::count_if(workers_, [](const auto& entry) { return entry.second.stay.ready; }));
}

std::vector<LinkId> Roster::ReadyLinks() const {
  std::vector<LinkId> links;
  for (const bool shows_output : {true, false}) {
    for (const auto& [id, worker] : workers_) {
      const Worker::Stay& stay = worker.stay;
      if (stay.ready && stay.link && worker.shows_output == shows_output)
        links.push_back(*stay.link);
    }
  }
  return links;
}

std::string Roster::Title(WorkerId id) const {
  return absl::StrCat("worker ", id, " (", workers_.at(id).name, ")");
}

void Roster::OnHello(LinkId link, WorkerId id, const std::string& name) {
  if (id <= WorkerId(0) || id > last_id_) id = last_id_ = last_id_ + 1;
  // It may notice a broken link before this side does.
  if (const std::optional<LinkId> old = workers_[id].stay.link) {
    out_.Close(*old);
    Remove(*old);
  }
  Worker& worker = workers_[id];
  worker.name = Printable(name.substr(0, kMaxName));
  worker.stay.link = link;
  worker.pulse.Revive(out_.now());
  ids_[link] = id;
  all_welcomed_to_ = 0;
}

absl::Status Roster::CheckReady(LinkId link, const proto::Ready& ready) const {
  if (workers_.at(ids_.at(link)).stay.generation == 0 || ready.lanes() < 1 ||
      ready.lanes() > kMaxLanes || ready.arithmetic().hash().empty()) {
    return Malformed("a worker cannot be ready now, with that many lanes, or without a class");
  }
  // The deadline of its first slice follows from this.
  if (!IsPlausibleTime(ready.seconds())) return Malformed("a worker cannot have taken that long");
  return absl::OkStatus();
}

void Roster::OnReady(LinkId link, const proto::Ready& ready) {
  Worker& worker = workers_[ids_.at(link)];
  if (std::exchange(worker.stay.ready, true)) return;
  changed_ = true;
  worker.lanes = ready.lanes();
  worker.opening_seconds = ready.seconds();
  worker.shows_output = ready.shows_output();
  worker.arithmetic = DescribeClass(ready.arithmetic());
  journal_.Note(Title(link), " joined with ", Count(worker.lanes, "lane"));
}

void Roster::OnPong(LinkId link, const proto::Pong& pong) {
  Worker& worker = workers_[ids_.at(link)];
  worker.pulse.OnPong(pong.number(), out_.now());
  worker.form.OnPong(pong.worker(), out_.now());
  const proto::StepTime& time = pong.worker().step_time();

  if (time.compute() > 0 &&
      std::ranges::all_of(std::array{time.data(), time.compute(), time.push(), time.wait()},
                          IsPlausibleTime)) {
    worker.step_time = time;
  }
}

void Roster::Remove(LinkId link) {
  const auto entry = ids_.extract(link);
  if (entry.empty()) return;
  const WorkerId id = entry.mapped();
  Worker& worker = workers_[id];
  if (std::exchange(worker.stay, {}).ready) {
    changed_ = true;
    journal_.Note(Title(id), " left");
  }
  if (worker.lanes == 0) workers_.erase(id);
  ForgetTheLongGone();
}

void Roster::ForgetTheLongGone() {
  if (workers_.size() <= ids_.size() + kDepartedShown) return;
  workers_.erase(
      std::ranges::find_if(workers_, [](const auto& entry) { return !entry.second.stay.link; }));
}

void Roster::Credit(WorkerId worker, int64_t slices) {
  if (const auto found = workers_.find(worker); found != workers_.end()) {
    found->second.slices += slices;
  }
}

void Roster::Heartbeat() {
  for (const auto& [link, id] : ids_) workers_[id].pulse.Ping(out_, link);
  changed_ = changed_ || WouldGainByDealing();
}

void Roster::PardonTheFit() {
  for (auto& [id, worker] : workers_) {
    if (!worker.form.benched() || !worker.in_reach() || !worker.form.FitAgain(out_.now())) continue;
    worker.form.Pardon();
    changed_ = true;
    journal_.Note(Title(id), " gets slices again");
  }
}

void Roster::Welcome(const proto::Welcome& welcome) {
  const uint32_t generation = welcome.generation();
  if (std::exchange(all_welcomed_to_, generation) == generation) return;
  for (const auto& [link, id] : ids_) {
    Worker::Stay& stay = workers_[id].stay;
    if (std::exchange(stay.generation, generation) == generation) continue;
    proto::Welcome& message = *out_.Send(link).mutable_welcome();
    message = welcome;
    message.set_worker(id.value());
    changed_ = changed_ || stay.ready;
  }
}

bool Roster::Lease(Step step, const std::optional<Evaluation>& evaluation) {
  const std::optional<Version> version =
      evaluation ? std::optional(evaluation->version()) : std::nullopt;
  if (!changed_ && version == leased_evaluation_) return false;
  changed_ = false;
  leased_evaluation_ = version;
  EnsureSomeonePlays();

  const std::vector<Hand> hands = Hands();
  const Range missing = evaluation ? evaluation->missing() : Range{};
  const std::vector<Range> full = DealSlices(schedule_.full_step().count(), hands);
  const std::vector<Range> last = DealSlices(schedule_.short_step().count(), hands);
  const std::vector<Range> evaluated = DealSlices(missing.size(), hands);

  size_t next = 0;
  for (auto& [id, worker] : workers_) {
    Worker::Stay& stay = worker.stay;
    if (!stay.ready) continue;
    stay.full_step = stay.short_step = stay.evaluation = {};
    if (worker.plays()) {
      stay.full_step = full[next];
      stay.short_step = last[next];
      stay.evaluation = {missing.lo + evaluated[next].lo, missing.lo + evaluated[next].hi};
      ++next;
    }
    proto::Lease& lease = *out_.Send(*stay.link).mutable_lease();
    lease.set_step(step.value());
    Encode(stay.full_step, *lease.mutable_full_step());
    Encode(stay.short_step, *lease.mutable_short_step());
    if (!stay.evaluation.empty()) {
      lease.mutable_evaluation()->set_version(version->value());
      Encode(stay.evaluation, *lease.mutable_evaluation()->mutable_slices());
    }
  }

  return true;
}

void Roster::EnsureSomeonePlays() {
  Worker* best = nullptr;
  const auto rank = [](const Worker& worker) {
    return std::pair(!worker.in_reach(), worker.form.benched_at());
  };
  for (auto& [id, worker] : workers_) {
    if (worker.plays()) return;
    if (worker.stay.ready && (best == nullptr || rank(worker) < rank(*best))) best = &worker;
  }
  if (best != nullptr) best->form.Pardon();
}

std::vector<Hand> Roster::Hands() const {
  std::vector<Hand> hands;
  std::optional<double> fastest;
  for (const auto& [id, worker] : workers_) {
    if (!worker.plays()) continue;
    const std::optional<double> seconds = worker.form.seconds_per_slice();
    hands.push_back({worker.lanes, seconds.value_or(0)});
    if (seconds && (!fastest || *seconds < *fastest)) fastest = seconds;
  }
  for (Hand& hand : hands) {
    if (!fastest || hand.seconds < kSlower * *fastest) hand.seconds = fastest.value_or(kUntimed);
    // The parts of one slice spread over several lanes.
    const auto abreast = static_cast<int>(CeilDiv(hand.lanes, parts_));
    hand = {abreast, hand.seconds * abreast / hand.lanes};
  }
  return hands;
}

double Roster::PlannedSeconds() const {
  const std::vector<Hand> hands = Hands();
  double seconds = 0;
  size_t next = 0;
  for (const auto& [id, worker] : workers_) {
    if (worker.plays())
      seconds = std::max(seconds, hands[next++].SecondsFor(worker.stay.full_step));
  }
  return seconds;
}

bool Roster::WouldGainByDealing() const {
  const std::vector<Hand> hands = Hands();
  const std::vector<Range> ranges = DealSlices(schedule_.full_step().count(), hands);
  double seconds = 0;
  for (size_t i = 0; i < hands.size(); ++i) {
    seconds = std::max(seconds, hands[i].SecondsFor(ranges[i]));
  }
  return seconds < kWorthDealing * PlannedSeconds();
}

double Roster::GuessSeconds() const {
  double seconds = kLeastGuess;
  for (const auto& [id, worker] : workers_) {
    if (!worker.plays()) continue;
    if (worker.pulse.silent()) return 0;
    const Hand hand{worker.lanes, worker.opening_seconds};
    seconds = std::max(seconds, hand.SecondsFor(worker.stay.full_step));
  }
  return seconds;
}

std::optional<WorkerId> Roster::HolderOf(Owed owed) const {
  for (const auto& [id, worker] : workers_) {
    const Worker::Stay& stay = worker.stay;
    const Range held = !owed.step                     ? stay.evaluation
                       : schedule_.IsFull(*owed.step) ? stay.full_step
                                                      : stay.short_step;
    if (held.Contains(owed.slice)) return id;
  }
  return std::nullopt;
}

std::string Roster::Describe(Owed owed) const {
  const std::optional<WorkerId> holder = HolderOf(owed);
  return absl::StrCat("slice ", owed.slice, " of ",
                      owed.step ? absl::StrCat("step ", *owed.step + 1) : "the evaluation",
                      holder ? " from " + Title(*holder) : "");
}

bool Roster::BenchFor(Owed overdue) {
  const std::optional<WorkerId> holder = HolderOf(overdue);
  const auto could_do_better = [&](const auto& entry) {
    return entry.first != holder && entry.second.in_reach();
  };
  if (!holder || std::ranges::none_of(workers_, could_do_better)) return false;
  journal_.Note(Describe(overdue), " is overdue; others take its slices");
  for (auto& [id, worker] : workers_) {
    if (worker.plays() && (id == holder || !worker.in_reach())) worker.form.Bench(out_.now());
  }
  changed_ = true;
  return true;
}

void Roster::Describe(proto::JobStatus& status) const {
  const auto slice = static_cast<double>(schedule_.full_step().Slice(0).size());
  int64_t lanes = 0;
  for (const auto& [id, worker] : workers_) {
    proto::WorkerStatus& entry = *status.add_workers();
    entry.set_id(id.value());
    entry.set_name(worker.name);
    entry.set_connected(worker.stay.link.has_value());
    entry.set_lanes(worker.lanes);
    entry.set_share(worker.stay.full_step.size());
    entry.set_slices(worker.slices);
    entry.set_class_(worker.arithmetic);
    entry.set_last_heard_seconds(worker.pulse.SecondsSinceHeard(out_.now()));
    entry.set_benched(worker.form.benched());
    if (const std::optional<double> seconds = worker.form.seconds_per_slice()) {
      entry.set_examples_per_second(slice * worker.lanes / *seconds);
    }
    if (worker.stay.ready) lanes += worker.lanes;
    const auto work = [](const proto::StepTime& time) { return time.data() + time.compute(); };
    if (worker.step_time && !worker.stay.full_step.empty() &&
        work(*worker.step_time) > work(status.step_time())) {
      *status.mutable_step_time() = *worker.step_time;
    }
  }
  status.set_parallelism(DescribeParallelism(schedule_.full_step(), lanes, parts_));
}

}  // namespace tally
