#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "job/prepared_job.h"
#include "model/backend.h"
#include "server/coordinator/checkpoints.h"
#include "server/store/run_store.h"
#include "tests/simulator/disk.h"
#include "tests/simulator/world.h"
#include "worker/worker.h"

namespace tally::simulator {

// Batch norm and dropout on seeded data in the test's folder, changed as --set would change it. By
// default it has 4 chunks, and epochs of two steps of 7 slices and one of 2.
PreparedJob SmallJob(const std::vector<std::string>& assignments, int examples = 31);
// The assignments that give it two embedding tables, the second with lists, admission and expiry.
std::vector<std::string> WithEmbeddings(const std::vector<std::string>& assignments);
// The same job with Adam's defaults, as an attached program would register it. A cluster's servers
// then start without it, and its workers still compute it with their back end.
struct ProgramOptions {
  int64_t hook_every = 0;  // Steps. If above 0, it has toy hooks, which also follow evaluations.
  bool may_continue = false;
};
PreparedJob AsProgram(PreparedJob job, ProgramOptions options = {});

struct Outputs {
  std::string model;
  std::string metrics;
  std::string ema;
  std::vector<Outputs> variants;
  std::vector<Outputs> later_stages;

  bool operator==(const Outputs&) const = default;
};

// A job's daemons in a simulated world, started as their operator would start them.
class Cluster {
 public:
  using Process = World::Process;
  static constexpr const char* kOut = "run";
  static constexpr const char* kFirstServer = "server 0";
  static constexpr Version kHooksStopAt{28};

  struct Options {
    int servers = 1;
    bool shared_disk = true;
    int64_t spare_bytes = 1 << 30;
    Checkpoints::Options checkpoints;
    absl::Duration patience = absl::Hours(24);
    absl::Duration stage_patience = absl::InfiniteDuration();
    absl::Span<const PreparedJob> later_stages;  // Of a program.
    FileSystem* store = nullptr;  // Where the outputs are, if not on the disk of server 0.
  };
  // What a client has been told.
  struct Answer {
    proto::Header header;
    std::string data;
  };

  // Keeps references to `job` and `backend`.
  Cluster(const PreparedJob& job, const Backend& backend, uint64_t seed, Options options);

  Dice& dice() { return dice_; }
  World& world() { return world_; }
  Options& options() { return options_; }
  Disk& disk(int shard) { return disks_[options_.shared_disk ? 0 : shard]; }
  // Is called on each process before it starts.
  std::function<void(Process&)> on_new_process = [](Process& /*process*/) {};

  // A server that cannot open its folder has ended on return.
  Process& StartServer(int shard);
  void StartServers();
  // For a server that is put together elsewhere. The process has ended if that fails.
  void AddCoordinator(Process& process, RunStore& store);
  // A program's worker is a new process in each stage.
  Process& StartWorker(int lanes = 1, const Backend* backend = nullptr, int stage = 0);
  const Answer& Ask(const proto::Header& request);

  // All that were ever started.
  struct Server {
    Process* process;
    int shard;
    int of;
  };
  const std::vector<Server>& servers() const { return servers_; }
  const std::vector<Process*>& workers() const { return workers_; }

  const std::map<Version, int>& hook_calls() const { return hook_calls_; }
  // Each that a worker has got: its stage, and whether it was for the main lane.
  const std::vector<std::pair<int, bool>>& results() const { return results_; }

  // Returns whether `condition` came to hold within that much virtual time.
  bool RunUntil(const std::function<bool()>& condition, absl::Duration limit = absl::Hours(1));
  void RunFor(absl::Duration time);
  proto::JobStatus Status();

  // What server 0's folder holds.
  std::string Read(std::string_view name) {
    return outputs().ReadAll(kOut / Path(name)).value_or("");
  }
  Outputs ReadOutputs();
  std::optional<proto::JobStatus> Outcome();
  bool Done();

 private:
  FileSystem& outputs() { return options_.store != nullptr ? *options_.store : disk(0); }
  Worker::Attachment Attach(const Process& process, const Backend& backend, int lanes, int stage);
  void GoOn(const Backend& backend, int lanes, int stage);
  std::string FreeAddress(int shard) const;
  void Launch(Process& process);

  const PreparedJob& job_;
  const Backend& backend_;
  Options options_;
  Dice dice_;
  std::map<int, Disk> disks_;
  std::deque<RunStore> stores_;
  std::deque<Answer> answers_;
  World world_;
  std::vector<Server> servers_;
  std::vector<Process*> workers_;
  std::optional<proto::JobStatus> final_status_;
  std::map<Version, int> hook_calls_;
  std::vector<std::pair<int, bool>> results_;
};

// What one server and one lane give.
Outputs Undisturbed(const PreparedJob& job, const Backend& backend,
                    absl::Span<const PreparedJob> later_stages = {});

}  // namespace tally::simulator
