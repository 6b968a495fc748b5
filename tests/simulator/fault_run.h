#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tests/simulator/cluster.h"

namespace tally::simulator {

// A job, and what it gives after each number of steps when nothing goes wrong.
struct Trial {
  // The job ends as `ending` says, and otherwise after `steps`.
  Trial(const Backend& backend, const std::vector<std::string>& assignments, int examples,
        int steps, const std::vector<std::string>& ending = {});

  const Backend& backend;
  PreparedJob job;
  std::vector<PreparedJob> later_stages;
  std::vector<Outputs> after;  // If empty, exports are not compared.
  Outputs last;
};

// Runs a job on a cluster drawn from a seed, through faults drawn from it, with an operator who
// starts again whatever is missing.
class FaultRun {
 public:
  FaultRun(const Trial& trial, uint64_t seed, int workers);

  // Fails, saying how, unless the job ends in time with the undisturbed bytes, every export is a
  // whole version, every daemon exits as it should, and no server passes its cap on memory.
  absl::Status Run();
  const std::string& log() { return cluster_.world().log(); }

 private:
  using Process = Cluster::Process;

  void Equip(Process& process);
  void AfterDiskTask();
  void Mend();
  bool HasServer(int shard) const;
  void StartWorker();

  void Strike();
  void StrikeWorker();
  void StrikeServer();
  void StrikeNetwork();
  void StrikeDisk();
  void Operate();
  void DamageNewestCheckpoint();
  void KillAllServers();
  Process* AnyWorker();
  std::optional<Cluster::Server> AnyServer();
  absl::Duration AWhile();

  absl::Status CheckExits() const;
  absl::Status CheckMemory();
  absl::Status CheckOutputs();

  const Trial& trial_;
  const int workers_;
  Cluster cluster_;
  Dice& dice_;
  World& world_;

  absl::Duration compute_time_;
  bool damaged_ = false;
  bool done_ = false;
  absl::Status violation_;
  std::vector<const Cluster::Answer*> exports_;
};

}  // namespace tally::simulator
