#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "common/protocol/plan.h"
#include "job/prepared_job.h"
#include "server/coordinator/deadline.h"
#include "server/coordinator/hooks.h"
#include "server/coordinator/reproducibility.h"
#include "server/coordinator/shard_set.h"
#include "server/coordinator/worker_set.h"
#include "server/optimizer/gradient_clipper.h"
#include "server/results/evaluation.h"
#include "server/results/event_log.h"
#include "server/results/run_history.h"
#include "server/results/throughput.h"
#include "server/store/run_store.h"

namespace tally {

// The coordinator's part in steps and evaluations: it keeps slices leased to workers who deliver,
// and records what comes of them. A step does not wait for it.
class Training {
 public:
  // It keeps references to all of these.
  struct Context {
    Outbox& out;
    EventLog& events;
    const PreparedJob& job;
    const ShardSet& shards;
    WorkerSet& workers;
    RunStore& store;
  };

  // The first step waits for `min_workers`.
  Training(Context context, uint32_t run, int min_workers, const proto::Manifest* checkpoint);

  // Forgets all that came after the checkpoint.
  void ReturnTo(const proto::Manifest& checkpoint);
  // Adds the history and the class, as of the present version.
  void Complete(proto::Manifest& manifest) const;

  Reproducibility& reproducibility() { return reproducibility_; }

  // From shard 0, which reports every step.
  absl::Status OnProgress(const proto::Progress& progress, const GradientClipper& clipper);
  absl::Status OnSliceEvaluated(const proto::SliceEvaluated& result, Payload outputs);
  void OnDecision(LinkId worker, const proto::Decision& decision) {
    hooks_.OnDecision(worker, decision);
  }
  // True once, after a result that leaves its slice lacking other parts. Nothing follows from
  // that, and to find so by going through a sweep's parts would take time in their square.
  bool TakeNothingNew() { return std::exchange(nothing_new_, false); }

  // These three need the shards to be serving.
  absl::Status Advance();
  // Takes an overdue slice from its holder, and takes back workers that are fit again.
  void Heartbeat();
  // Empty while the workers deliver.
  std::string WaitingFor() const;

  bool started() const { return started_; }
  Version version() const { return history_.step(); }
  bool finished() const { return history_.finished(); }
  // Whether the workers that the end of the job needs are there.
  bool can_end() const { return !plan_.workers_bring_model || workers_.ready() > 0; }
  const RunHistory& history() const { return history_; }
  // The part's final weights are NaN or infinite, whether or not a loss has shown it.
  void Disqualify(int part);
  void Describe(proto::JobStatus& status) const;

 private:
  double RateOf(int part, const Totals& totals) const;
  absl::Status AdvanceEvaluation();
  void AdvanceHooks();
  void WriteRecords();
  // Says which of `parts` have stopped before the sweep's end.
  void NoteStops(absl::Span<const int> parts);
  using LinesByVariant = std::vector<std::pair<std::string, Payload>>;
  // In one task, since every event costs a pass over the parts.
  void SaveMetrics(LinesByVariant all, bool replace);
  void OnMetricsWritten(const absl::Status& status);
  std::optional<WorkerSet::Owed> Owed() const;
  bool IsLate() const;

  Outbox& out_;
  EventLog& events_;
  const Plan& plan_;
  const proto::Preprocessing& preprocessing_;
  const ShardSet& shards_;
  WorkerSet& workers_;
  RunStore& store_;
  const int min_workers_;

  bool started_ = false;
  RunHistory history_;
  std::vector<proto::LrSchedule> rates_;  // By part.
  std::optional<Evaluation> evaluation_;
  std::vector<Evaluation> evaluated_;  // Of the present version, until its hooks have seen them.
  Hooks hooks_;
  Throughput throughput_;
  Deadline deadline_;
  absl::Time last_heartbeat_;
  bool metrics_fail_ = false;
  bool nothing_new_ = false;

  Reproducibility reproducibility_;
};

}  // namespace tally
