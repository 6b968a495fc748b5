#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "job/prepared_job.h"
#include "server/coordinator/checkpoints.h"
#include "server/coordinator/exports.h"
#include "server/coordinator/shard_set.h"
#include "server/coordinator/training.h"
#include "server/coordinator/worker_set.h"
#include "server/optimizer/gradient_clipper.h"
#include "server/results/event_log.h"
#include "server/store/run_store.h"

namespace tally {

// Takes a job from its newest checkpoint to its model, through as many generations as it needs:
//
//   set up all shards -> train, with snapshots -> halt at a checkpoint -> save the model
//          ^                        |
//          +--- a shard is lost ----+
class Run {
 public:
  struct Options {
    // Random, from 1 to 2^31. It names a new run, and generations count up from it, so no two
    // processes announce the same one, even if they could write nothing down.
    uint32_t entropy = 1;
    int servers = 1;
    int min_workers = 1;  // The first step waits for this many.
    Checkpoints::Options checkpoints;
  };

  // Keeps a reference to `store`.
  Run(Outbox& out, PreparedJob job, FoundCheckpoints found, Options options, RunStore& store);

  // These are for the links of workers and shards. After an error, the peer is to be refused.
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  absl::Status OnMessage(LinkId link, const Message& message);
  void OnLinkDown(LinkId link, const std::string& reason);

  void Heartbeat();
  void Advance();

  // Takes a checkpoint if it can within seconds, and then ends as Cancelled. If that cannot be
  // written, it trains on instead, unless a stop has been forced.
  void Stop(bool force) {
    stopping_ = true;
    forced_ |= force;
  }
  // Why it has not stopped, once.
  std::optional<absl::Status> TakeRefusalToStop() { return std::exchange(refusal_, std::nullopt); }
  void Fail(const absl::Status& error);
  // Once it has ended.
  const std::optional<absl::Status>& outcome() const { return outcome_; }
  // Gives an attached program's lanes the model and the result of a job that is done.
  void Deliver();
  // Sends those who wait for an export the model of a job that is done.
  void ExportFinalModel() { exports_.Send(final_model_); }
  // Takes a client's request. After an error, the client is to be refused.
  absl::Status Export(LinkId client, const proto::ExportRequest& request);

  EventLog& events() { return events_; }
  Exports& exports() { return exports_; }
  const RunHistory& history() const { return training_.history(); }
  absl::Time lacks_a_server_since() const;
  // Empty while the job moves.
  std::string WaitingFor() const;
  void Describe(proto::JobStatus& status) const;

 private:
  // Training comes to rest at a checkpoint: at its end, to stop, or to let a server go.
  struct Halt {
    absl::Time since;                // Of the last sign that the checkpoint is coming.
    std::optional<Version> version;  // Once it is chosen.
    bool settled = false;            // It is committed, or given up.
    absl::Status written;            // Why it was given up.
  };

  absl::Status LostRun() const;
  absl::Status CheckRun(const proto::Hello& hello);
  absl::Status CheckProgram(const proto::Hello::Worker& worker);
  absl::Status OnFailure(LinkId link, const absl::Status& error);
  absl::Status FromWorker(LinkId link, const proto::Header& header);
  absl::Status FromShard(int shard, const Message& message);
  void OnUnloadable(const absl::Status& error);

  bool over() const { return outcome_ || !final_model_.chunks.empty(); }
  bool training() const {
    return shards_.serving() && welcome_.generation() == shards_.generation();
  }
  void SetUpShards();
  void BeginTraining();
  void OnCheckpointEnded(const Checkpoints::Outcome& outcome);
  void AdvanceHalt();
  void EndHalt();
  void AdvanceSnapshots();
  proto::CheckpointId BeginCheckpoint(Version version);
  void Fetch(Version version, bool is_final, proto::Release& release);
  void Conclude(Exports::Model model);
  void SaveOutputs();

  Outbox& out_;
  PreparedJob job_;
  const Options options_;
  RunStore& store_;

  EventLog events_;
  ShardSet shards_;
  WorkerSet workers_;
  Checkpoints checkpoints_;
  Training training_;
  Exports exports_;
  std::optional<GradientClipper> clipper_;  // Of the present generation.

  const bool is_new_;
  const uint32_t id_;
  uint32_t generations_ = 0;
  proto::Welcome welcome_;

  bool stopping_ = false;
  bool forced_ = false;
  std::optional<absl::Status> refusal_;
  std::optional<Halt> halt_;
  Exports::Model final_model_;
  bool fetching_final_ = false;
  std::vector<std::string> digests_;  // By part.
  std::optional<absl::Status> outcome_;
};

}  // namespace tally
