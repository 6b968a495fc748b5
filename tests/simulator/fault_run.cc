#include "tests/simulator/fault_run.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "common/base/errors.h"
#include "server/shard/memory_cap.h"

namespace tally::simulator {
namespace {

constexpr int kMostServers = 4;
// Hooks on a worker that hangs are waited for for half an hour.
constexpr absl::Duration kTimeLimit = absl::Hours(6);

using absl::Milliseconds;
using absl::Seconds;

template <typename... Pieces>
absl::Status Violation(const Pieces&... pieces) {
  return absl::InternalError(absl::StrCat(pieces...));
}

PreparedJob JobOf(std::vector<std::string> assignments, int examples, int steps,
                  const std::vector<std::string>& ending = {}) {
  assignments.insert(assignments.end(), ending.begin(), ending.end());
  assignments.push_back(absl::StrCat("steps=", steps));
  return SmallJob(assignments, examples);
}

}  // namespace

Trial::Trial(const Backend& backend, const std::vector<std::string>& assignments, int examples,
             int steps, const std::vector<std::string>& ending)
    : backend(backend),
      job(JobOf(assignments, examples, steps, ending)),
      last(Undisturbed(job, backend)) {
  for (int step = 0; step <= steps; ++step) {
    after.push_back(Undisturbed(JobOf(assignments, examples, step), backend));
  }
}

FaultRun::FaultRun(const Trial& trial, uint64_t seed, int workers)
    : trial_(trial),
      workers_(workers),
      cluster_(trial.job, trial.backend, seed, {}),
      dice_(cluster_.dice()),
      world_(cluster_.world()),
      compute_time_(Milliseconds(dice_.Among({1, 10, 50}))) {
  cluster_.options() = {.servers = 1 + static_cast<int>(dice_.Below(kMostServers)),
                        .shared_disk = dice_.OneIn(2),
                        .spare_bytes = dice_.Among<int64_t>({0, 0, 6000, 1 << 30}),
                        .checkpoints = {.every = compute_time_ * dice_.Among({0, 10, 30, 1000}),
                                        .keep = dice_.Among({1, 2, 3})},
                        .later_stages = trial.later_stages};
  cluster_.on_new_process = [this](Process& process) { Equip(process); };
}

absl::Status FaultRun::Run() {
  world_.SetRepeats(dice_.Among({0, 0, 10}));
  for (int i = 0; i < workers_; ++i) StartWorker();
  Mend();

  // Faults come by the count of events, and not by the clock, so they hit the busy moments.
  const int64_t events = trial_.job.plan.schedule.full_step().count() * dice_.Among({4, 30, 100});
  for (int64_t i = dice_.Below(8 * events); i > 0; --i) world_.Step();
  for (int64_t faults = dice_.Below(16); faults > 0 && !done_; --faults) {
    for (int64_t i = dice_.Below(events); i > 0; --i) world_.Step();
    Strike();
  }
  const auto is_over = [&] {
    return done_ && std::ranges::none_of(cluster_.workers(), &Process::sound) &&
           std::ranges::none_of(cluster_.servers(), [](const Cluster::Server& server) {
             return server.shard > 0 && server.process->sound();
           });
  };
  const bool ended = cluster_.RunUntil([&] { return !violation_.ok() || is_over(); }, kTimeLimit);
  RETURN_IF_ERROR(violation_);
  RETURN_IF_ERROR(CheckExits());
  if (!ended) return Violation("it hangs, waiting for ", cluster_.Status().waiting_for());
  RETURN_IF_ERROR(CheckMemory());
  return CheckOutputs();
}

void FaultRun::Equip(Process& process) {
  const bool is_worker = !cluster_.workers().empty() && cluster_.workers().back() == &process;
  process.latency = Milliseconds(dice_.Among({1, 1, 1, 20}));
  process.compute_time = compute_time_ * dice_.Among({1, 1, 1, 5}) / (is_worker ? 1 : 4);
  process.disk_time = Milliseconds(dice_.Among({1, 10, 100}));
  process.after_disk_task = [this] { AfterDiskTask(); };
}

void FaultRun::AfterDiskTask() {
  for (int shard = 0; shard < kMostServers; ++shard) {
    Disk& disk = cluster_.disk(shard);
    if (!disk.powerless()) continue;
    world_.Log("disk", "loses power part way through its work");
    for (const Cluster::Server& server : cluster_.servers()) {
      if (&cluster_.disk(server.shard) == &disk) world_.Kill(*server.process, dice_.OneIn(2));
    }
    disk.Reboot(dice_);
  }
  if (!trial_.last.metrics.starts_with(cluster_.Read(RunStore::kMetrics))) {
    violation_ = Violation("the metrics have a wrong line:\n", cluster_.Read(RunStore::kMetrics));
  }
  done_ = cluster_.Done();
}

void FaultRun::Mend() {
  done_ = done_ || (!trial_.later_stages.empty() && cluster_.Done());
  for (int shard = 0; shard < (done_ ? 1 : cluster_.options().servers); ++shard) {
    if (!HasServer(shard) && dice_.Below(3) > 0) cluster_.StartServer(shard);
  }
  // A sound worker is of no use to a job that its program is past, and a restarted server 0 may be
  // at one whose only worker hangs.
  const bool may_be_ahead = !trial_.later_stages.empty() && dice_.OneIn(1000);
  if (!done_ && (may_be_ahead || std::ranges::none_of(cluster_.workers(), &Process::sound)))
    StartWorker();
  world_.After(dice_.UpTo(Milliseconds(dice_.Among({20, 1000}))), [this] { Mend(); });
}

bool FaultRun::HasServer(int shard) const {
  return std::ranges::any_of(cluster_.servers(), [&](const Cluster::Server& server) {
    return server.shard == shard && server.process->sound();
  });
}

void FaultRun::StartWorker() { cluster_.StartWorker(1 + static_cast<int>(dice_.Below(3))); }

void FaultRun::Strike() {
  (this->*dice_.Among({&FaultRun::StrikeWorker, &FaultRun::StrikeWorker, &FaultRun::StrikeServer,
                       &FaultRun::StrikeServer, &FaultRun::StrikeNetwork, &FaultRun::StrikeNetwork,
                       &FaultRun::StrikeDisk, &FaultRun::Operate}))();
}

void FaultRun::StrikeWorker() {
  Process* worker = AnyWorker();
  if (worker == nullptr) return;
  switch (dice_.Below(6)) {
    case 0:
    case 1:
      world_.Kill(*worker, dice_.OneIn(3));
      break;
    case 2:
      world_.Interrupt(*worker);
      break;
    case 3:
      world_.Freeze(*worker, dice_.OneIn(3) ? absl::InfiniteDuration() : AWhile());
      break;
    case 4:
      world_.Log(worker->name, "hangs in its lanes");
      worker->lanes_hang = true;
      break;
    default:
      world_.Log(worker->name, "slows down");
      worker->compute_time = compute_time_ * 30;
  }
  if (dice_.OneIn(2) && !worker->sound()) StartWorker();
}

void FaultRun::StrikeServer() {
  const std::optional<Cluster::Server> server = AnyServer();
  if (!server) return;
  switch (dice_.Below(6)) {
    case 0:
    case 1:
      return world_.Kill(*server->process, dice_.OneIn(3));
    case 2:
      return world_.Interrupt(*server->process);
    case 3:
      // The lock on its folder keeps server 0 from being replaced, or doubled.
      return world_.Freeze(*server->process, server->shard > 0 && dice_.OneIn(3)
                                                 ? absl::InfiniteDuration()
                                                 : AWhile());
    default:
      if (server->shard == 0) return;
      if (dice_.OneIn(2)) world_.Freeze(*server->process, AWhile());
      cluster_.StartServer(server->shard);
  }
}

void FaultRun::StrikeNetwork() {
  const std::optional<Cluster::Server> server = AnyServer();
  const std::optional<Cluster::Server> other_server = AnyServer();
  Process* other = dice_.OneIn(3) && other_server ? other_server->process : AnyWorker();
  if (dice_.OneIn(3) && server && other != nullptr && other != server->process) {
    world_.Partition(*server->process, *other, AWhile());
  } else {
    world_.BreakALink();
  }
}

void FaultRun::StrikeDisk() {
  Disk& disk = cluster_.disk(static_cast<int>(dice_.Below(cluster_.options().servers)));
  switch (dice_.Below(4)) {
    case 0:
      world_.Log("disk", "fills up");
      disk.SetFull(true);
      return world_.After(dice_.UpTo(Seconds(2)), [&disk] { disk.SetFull(false); });
    case 1:
      return DamageNewestCheckpoint();
    default:
      return disk.CutPowerAfter(dice_.Below(24));
  }
}

void FaultRun::DamageNewestCheckpoint() {
  const CheckpointFiles files(cluster_.disk(0), Cluster::kOut);
  const FoundCheckpoints found = *files.Find();
  // One older checkpoint must stay, and be whole.
  if (found.manifests.size() < 2 || cluster_.options().checkpoints.keep < 3) return;
  if (std::exchange(damaged_, true)) return;
  const proto::Manifest& newest = found.manifests.back();
  const int shard = newest.chunks(static_cast<int>(dice_.Below(newest.chunks_size()))).shard();
  const bool in_manifest = dice_.OneIn(3);
  const Path file =
      in_manifest ? files.ManifestPath(newest.id()) : files.PiecePath(newest.id(), shard);
  Disk& disk = cluster_.disk(in_manifest ? 0 : shard);
  // It is that of a commit which failed, or all of the shard is frozen and lies elsewhere.
  if (disk.Size(file).value_or(0) == 0) return;
  world_.Log("disk", "flips a bit of " + file.string());
  disk.FlipABit(file, dice_);
  KillAllServers();
}

void FaultRun::Operate() {
  proto::Header request;
  switch (dice_.Below(5)) {
    case 0:
      request.mutable_stop_request();
      cluster_.Ask(request);
      return;
    case 1:
      if (!cluster_.options().shared_disk) return;
      KillAllServers();
      cluster_.options().servers = 1 + static_cast<int>(dice_.Below(kMostServers));
      return;
    default:
      // A sweep's first variant is the job itself.
      request.mutable_export_request()->set_variant(trial_.job.plan.parts[0].name);
      exports_.push_back(&cluster_.Ask(request));
  }
}

void FaultRun::KillAllServers() {
  for (const Cluster::Server& server : cluster_.servers()) world_.Kill(*server.process);
}

FaultRun::Process* FaultRun::AnyWorker() {
  std::vector<Process*> sound = cluster_.workers();
  std::erase_if(sound, [](const Process* worker) { return !worker->sound(); });
  return sound.empty() ? nullptr : sound[dice_.Below(std::ssize(sound))];
}

std::optional<Cluster::Server> FaultRun::AnyServer() {
  std::vector<Cluster::Server> sound = cluster_.servers();
  std::erase_if(sound, [](const Cluster::Server& server) { return !server.process->sound(); });
  if (sound.empty()) return std::nullopt;
  return sound[dice_.Below(std::ssize(sound))];
}

absl::Duration FaultRun::AWhile() {
  return dice_.UpTo(dice_.Among({Milliseconds(200), Seconds(3), Seconds(8), Seconds(45)}));
}

absl::Status FaultRun::CheckExits() const {
  std::vector<Process*> all = cluster_.workers();
  for (const Cluster::Server& server : cluster_.servers()) all.push_back(server.process);
  for (const Process* process : all) {
    const absl::Status outcome = process->outcome.value_or(absl::OkStatus());
    if (outcome.ok() || absl::IsCancelled(outcome) ||
        absl::StrContains(outcome.message(), "the disk is full") ||
        absl::StrContains(outcome.message(), "is already served") ||
        absl::StrContains(outcome.message(), "start this worker again")) {
      continue;
    }
    return Violation(process->name, " has failed: ", outcome.message());
  }
  if (absl::StrContains(world_.log(), "malformed")) return Violation("a message was refused");
  return absl::OkStatus();
}

absl::Status FaultRun::CheckMemory() {
  for (const Cluster::Server& server : cluster_.servers()) {
    const PreparedJob& job = trial_.job;
    const int64_t cap =
        ServerMemoryCap(job.plan, server.shard, server.of, cluster_.options().spare_bytes);
    if (const int64_t peak = server.process->meter->peak; peak > cap) {
      return Violation(server.process->name, " held ", peak, " bytes, and its cap is ", cap);
    }
  }
  return absl::OkStatus();
}

absl::Status FaultRun::CheckOutputs() {
  const Outputs& wanted = trial_.last;
  if (cluster_.Read(RunStore::kModel) != wanted.model) return Violation("the model differs");
  if (cluster_.Read(RunStore::kMetrics) != wanted.metrics) return Violation("the metrics differ");
  if (cluster_.ReadOutputs() != wanted)
    return Violation("an average, a variant or a later stage differs");
  for (const Cluster::Answer* answer : exports_) {
    if (!answer->header.has_export_piece() || trial_.after.empty()) continue;
    const int64_t version = answer->header.export_piece().version();
    // One of several pieces may be cut short by a fault, which its client can tell.
    const bool is_whole =
        std::cmp_equal(answer->data.size(), answer->header.export_piece().file_bytes());
    if (is_whole) world_.Log("client", absl::StrCat("has exported version ", version, "."));
    const std::string& model = trial_.after.at(version).model;
    if (is_whole ? answer->data != model : !model.starts_with(answer->data)) {
      return Violation("the export of version ", version, " differs");
    }
  }
  return absl::OkStatus();
}

}  // namespace tally::simulator
