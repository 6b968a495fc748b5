#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cluster/grpc/credentials.h"
#include "cluster/host/reporter.h"
#include "cluster/launch/device.h"
#include "cluster/launch/process.h"
#include "cluster/launch/servers.h"
#include "common/base/files.h"
#include "job/job_file.h"
#include "job/prepared_job.h"
#include "server/coordinator/checkpoints.h"
#include "server/store/run_store.h"
#include "worker/attached/attached_program.h"

// The kinds of process, each put together from machines and a host. Each call returns when the job
// is over, with how it ended: as Cancelled if it was stopped or interrupted.
namespace tally {

struct WorkerOptions {
  std::string join;  // An address, or a run's folder.
  Credentials credentials;
  absl::Duration patience;
  NodePart* node = nullptr;  // If it runs within one.
};

struct TrainOptions {
  Path out;
  Checkpoints::Options checkpoints;
  int64_t embedding_bytes = 0;
  Credentials credentials;
  std::optional<proto::Parent> parent;          // Of --from.
  absl::Duration patience = absl::Minutes(10);  // With a store.
};

// Whether `job` was done in `out`. Reads its data, and refuses the job if that has changed since.
absl::StatusOr<bool> HoldsResult(const Path& out, const JobFile& job,
                                 const std::optional<proto::Parent>& parent, int servers,
                                 Reporter& reporter);

// Coordinator, shard and worker, calling each other directly. It answers Status and Export on
// loopback. Returns the run's folder, which may have been moved meanwhile.
absl::StatusOr<Path> TrainInProcess(const JobFile& job, const TrainOptions& options,
                                    const Device& device, Reporter& reporter);
// The same for an attached program. The program is then still to be finished.
absl::StatusOr<Path> TrainInProcess(attached::AttachedProgram& program, const TrainOptions& options,
                                    Reporter& reporter);
// The same from given checkpoints, with no lock, no listener, and no checkpoint before the end.
absl::Status ReplayInProcess(PreparedJob job, FoundCheckpoints checkpoints, RunStore& store,
                             const Device& device, Reporter& reporter);

// Server 0: the coordinator and shard 0. Without a job, it takes that of an attached program.
// Returns the run's folder.
absl::StatusOr<Path> RunFirstServer(const std::optional<JobFile>& job, const ServerOptions& options,
                                    Reporter& reporter);
absl::Status RunOtherServer(const ServerOptions& options, Reporter& reporter);

absl::Status RunWorker(const WorkerOptions& options, const Device& device, Reporter& reporter);
absl::Status RunWorker(const WorkerOptions& options, attached::AttachedProgram& program,
                       Reporter& reporter);
// Lets the servers go, if they still wait to hear whether the program has another job.
void ReportProgramEnded(const WorkerOptions& options, Reporter& reporter);

}  // namespace tally
