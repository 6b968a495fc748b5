#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/machine.h"
#include "server/deadline.h"
#include "server/evaluation.h"
#include "server/history.h"
#include "server/journal.h"
#include "server/prepared_job.h"
#include "server/roster.h"
#include "server/run_store.h"
#include "server/shard_set.h"
#include "server/speedometer.h"

namespace tally {

// The coordinator's part in steps and evaluations: it keeps slices leased to workers who deliver,
// and records what comes of them. A step does not wait for it.
class Training {
 public:
  // It keeps references to all of these.
  struct Context {
    Outbox& out;
    Journal& journal;
    const PreparedJob& job;
    const ShardSet& shards;
    Roster& roster;
    RunStore& store;
  };

  // The first step waits for `min_workers`. A job that has a checkpoint keeps that one's class.
  Training(Context context, int min_workers, const proto::Manifest* checkpoint);

  // Forgets all that came after the checkpoint.
  void ReturnTo(const proto::Manifest& checkpoint);
  // Adds the history and the class, as of the present version.
  void Complete(proto::Manifest& manifest) const;

  // Refuses a worker of another class if the job requires that, and otherwise warns of it.
  absl::Status Vet(const std::string& worker, const proto::ArithmeticClass& arithmetic);
  // From shard 0, which reports every step.
  absl::Status OnProgress(const proto::Progress& progress);
  absl::Status OnSliceEvaluated(const proto::SliceEvaluated& result);

  // These three need the shards to be serving.
  void Advance();
  // Takes an overdue slice from its holder, and takes back workers that are fit again.
  void Heartbeat();
  // Empty while the workers deliver.
  std::string WaitingFor() const;

  bool started() const { return started_; }
  Version version() const { return history_.step(); }
  // Shards make no version beyond one that has yet to be evaluated. So none is skipped, none needs
  // keeping, and a checkpoint lacks no evaluation but its own.
  Version limit() const { return history_.NextHalt(); }
  bool finished() const { return history_.finished(); }
  std::optional<Version> best() const { return history_.best(); }

  void Describe(proto::JobStatus& status) const;

 private:
  History HistoryAt(const proto::Manifest* checkpoint) const;
  void AdvanceEvaluation();
  void WriteRecord();
  void OnMetricsWritten(const absl::Status& status);
  std::optional<Roster::Owed> Owed() const;
  bool IsLate() const;

  Outbox& out_;
  Journal& journal_;
  const PreparedJob& job_;
  const ShardSet& shards_;
  Roster& roster_;
  RunStore& store_;
  const int min_workers_;

  bool started_ = false;
  History history_;
  std::optional<Evaluation> evaluation_;
  Speedometer speedometer_;
  Deadline deadline_;
  absl::Time last_heartbeat_;
  bool metrics_fail_ = false;

  proto::ArithmeticClass arithmetic_;
  bool mixed_ = false;
};

}  // namespace tally
