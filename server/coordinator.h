#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/layout.h"
#include "common/machine.h"
#include "common/schedule.h"
#include "server/evaluation.h"
#include "server/history.h"
#include "server/roster.h"
#include "server/run_store.h"
#include "server/shard_set.h"

namespace tally {

// A job that is ready to run, as data: the coordinator knows nothing of layers or files.
struct PreparedJob {
  proto::Plan plan;
  Layout layout;
  Schedule schedule;
  std::vector<Payload> first_weights;
};

// The role of server 0 that runs the job, as a machine: it leases slices, has each epoch evaluated,
// answers clients and writes the outputs. A step does not wait for it.
class Coordinator final : public Machine {
 public:
  struct Options {
    uint64_t generation = 1;  // Not 0, and different for each run.
    int servers = 1;
    int min_workers = 1;  // The first step waits for this many.
    absl::Duration patience = absl::InfiniteDuration();
    // How long it goes on telling latecomers that the job is over.
    absl::Duration linger;
  };

  Coordinator(PreparedJob job, Options options, RunStore& store);

 private:
  enum class Phase : uint8_t { kAssembling, kTraining, kSaving, kOver };

  void OnStarted() override;
  void OnTick() override;
  void OnLinkUp(LinkId /*link*/) override {}
  void OnLinkDown(LinkId link, const std::string& reason) override;
  absl::Status OnMessage(LinkId link, Message message) override;
  void OnBadMessage(LinkId link, const absl::Status& error) override;
  void Advance() override;

  absl::Status FromStranger(LinkId link, const proto::Header& header);
  absl::Status FromWorker(LinkId link, const proto::Header& header);
  absl::Status FromShard(int shard, const Message& message);
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  void Forget(LinkId link, const std::string& reason);
  void WatchForSilence();

  void AdvanceTraining();
  void AdvanceEvaluation();
  void WriteRecords();
  void AdvanceSnapshots();
  void SendExport(LinkId client, Version version, const Payload& file);
  void SaveModel(Payload file);
  void End(const absl::Status& outcome);

  proto::JobStatus Status() const;
  std::string WaitingFor() const;

  PreparedJob job_;
  const Options options_;
  RunStore& store_;

  Phase phase_ = Phase::kAssembling;
  std::unique_ptr<ShardSet> shards_;
  Roster roster_;
  History history_;
  proto::Welcome welcome_;
  std::set<LinkId> peers_;  // Workers and shards.
  absl::Time alone_since_;

  std::optional<Version> next_evaluated_;
  std::optional<Evaluation> evaluation_;

  std::set<LinkId> exports_;
  Payload final_model_;
  std::string digest_;

  absl::Status outcome_;
  std::optional<absl::Time> announced_at_;
};

}  // namespace tally
