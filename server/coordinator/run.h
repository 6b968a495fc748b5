#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "job/prepared_job.h"
#include "server/coordinator/checkpoints.h"
#include "server/coordinator/exports.h"
#include "server/coordinator/final_models.h"
#include "server/coordinator/first_weights_feed.h"
#include "server/coordinator/halt.h"
#include "server/coordinator/shard_set.h"
#include "server/coordinator/snapshot_reader.h"
#include "server/coordinator/snapshots.h"
#include "server/coordinator/training.h"
#include "server/coordinator/worker_set.h"
#include "server/optimizer/gradient_clipper.h"
#include "server/results/event_log.h"
#include "server/store/program_result.h"
#include "server/store/run_store.h"

namespace tally {

// Takes a job from its newest checkpoint to its model, through as many generations as it needs:
//
//   set up all shards -> train, with snapshots -> halt at a checkpoint -> save the model
//          ^                        |
//          +--- a shard is lost ----+
//
// It decides which of these the job is in, and hands each message to the class that does that work.
class Run {
 public:
  struct Options {
    // Random, from 1 to 2^31. It names a new run, and generations count up from it, so no two
    // processes announce the same one, even if they could write nothing down.
    uint32_t entropy = 1;
    int servers = 1;
    int min_workers = 1;  // The first step waits for this many.
    Checkpoints::Options checkpoints;
    int stage = 0;  // How many jobs its program has finished before.
  };

  // Keeps a reference to `store`.
  Run(Outbox& out, PreparedJob job, FoundCheckpoints found, Options options, RunStore& store);

  // These are for the links of workers and shards. After an error, the peer is to be refused.
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  absl::Status OnMessage(LinkId link, const Message& message);
  void OnLinkDown(LinkId link, const std::string& reason);
  // Takes a client's request. After an error, the client is to be refused.
  absl::Status Export(LinkId client, const proto::ExportRequest& request);

  void Heartbeat();
  void Advance();

  void Fail(const absl::Status& error);
  // Once it has ended: as Cancelled, if it was stopped.
  const std::optional<absl::Status>& outcome() const { return outcome_; }

  // These three are for a job that is done.
  void ExportFinalModels() { exports_.SendSaved(final_models_.versions()); }
  ProgramResult Result() const;
  // Those that have had a part in it. The first is to be the main one.
  std::vector<LinkId> ReadyWorkers() const { return workers_.ReadyLinks(); }

  const Plan& plan() const { return plan_; }
  int stage() const { return options_.stage; }
  RunStore& store() { return store_; }
  EventLog& events() { return events_; }
  Halt& halt() { return halt_; }
  Exports& exports() { return exports_; }
  const RunHistory& history() const { return training_.history(); }
  absl::Time lacks_a_server_since() const;
  // Empty while the job moves.
  std::string WaitingFor() const;
  void Describe(proto::JobStatus& status) const;

 private:
  absl::Status LostRun() const;
  absl::Status CheckRun(const proto::Hello& hello);
  absl::Status OnWorkerHello(LinkId link, const proto::Hello& hello);
  absl::Status OnFailure(LinkId link, const absl::Status& error);
  absl::Status FromWorker(LinkId link, const Message& message);
  absl::Status FromShard(int shard, const Message& message);
  void OnUnloadable(const absl::Status& error);

  // Nothing can change its outcome any more.
  bool over() const { return outcome_ || final_models_.publishing(); }
  bool training() const {
    return shards_.serving() && welcome_.generation() == shards_.generation();
  }
  bool ending() const { return halt_.settled() && training_.finished() && training_.can_end(); }
  void SetUpShards();
  void BeginTraining();
  void OnCheckpointEnded(const Checkpoints::Outcome& outcome);
  void End(const absl::Status& outcome);

  Outbox& out_;
  PreparedJob job_;
  const Plan& plan_ = job_.plan;
  const Options options_;
  RunStore& store_;

  EventLog events_;
  ShardSet shards_;
  WorkerSet workers_;
  Checkpoints checkpoints_;
  const bool is_new_;
  const uint32_t id_;
  FirstWeightsFeed first_weights_;
  Training training_;
  Halt halt_;
  SnapshotReader reader_;
  Exports exports_;
  FinalModels final_models_;
  Snapshots snapshots_;
  std::optional<GradientClipper> clipper_;  // Of the present generation.

  uint32_t generations_ = 0;
  proto::Welcome welcome_;
  std::optional<absl::Status> outcome_;
};

}  // namespace tally
