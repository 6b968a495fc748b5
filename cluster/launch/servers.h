#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/host/address.h"
#include "cluster/launch/leased_run.h"
#include "cluster/launch/process.h"
#include "job/job_file.h"
#include "server/coordinator/checkpoints.h"
#include "server/coordinator/registrar.h"
#include "server/shard/shard.h"
#include "server/store/stage_folders.h"

// What every kind of process does that runs a server, and above all the one with the coordinator.
namespace tally {

struct ServerOptions {
  int shard = 0;
  Path out;
  std::vector<Address> cluster;  // If the first has port 0, `out` tells the others where it is.
  std::optional<Address> listen;
  Credentials credentials;
  absl::Duration patience;
  int64_t spare_bytes = 0;
  int64_t embedding_bytes = 0;

  // Of server 0 alone. See Coordinator::Options.
  int min_workers = 1;
  Checkpoints::Options checkpoints;
  absl::Duration linger;
  absl::Duration stage_patience;
  std::optional<proto::Parent> parent;  // Of --from.
  int address_pipe = -1;  // Gets its address once it has its folder; for the local launcher.
};

// See Run::Options.
uint32_t Entropy();

absl::StatusOr<PreparedJob> Prepare(const JobFile& file, const std::optional<proto::Parent>& parent,
                                    int servers = 1);
// Gives an attached program's first job the parent of --from.
absl::Status SetParent(const std::optional<proto::Parent>& parent, int stage, proto::Plan& plan);

// The folders of a process that is no node, with what keeps others out of them.
struct OwnFolders {
  // `address` is where the process listens.
  static absl::StatusOr<OwnFolders> Open(const Path& out, const std::string& address,
                                         absl::Duration patience, Reporter& reporter);

  // These two are null if a lock does.
  std::unique_ptr<LeasedRun> run;
  std::unique_ptr<FileSystem> files;
  StageFolders folders;
};

absl::StatusOr<OpenJob> BeginJob(PreparedJob job, int stage, StageFolders& folders,
                                 Reporter& reporter);
void LeaveReports(RunFolder& folder, Reporter& reporter);
// For Coordinator::Options. `run` may be null.
std::function<std::string()> TroubleOf(const LeasedRun* run);

// For a server that others reach at `advertised`, and that may have been told where to `listen`.
Address ListenAddress(const Address& advertised, const std::optional<Address>& listen);
void WarnIfOpen(const Address& local, const Credentials& credentials, Reporter& reporter);
// Others reach it at `address`, and it reaches any other's coordinator at `coordinator`.
Shard::Options ShardOptions(const ServerOptions& options, int servers, const std::string& address,
                            const std::string& coordinator);

// Runs the coordinator and shard 0. Without a job, it takes that of an attached program.
absl::Status Coordinate(std::optional<PreparedJob> job, const ServerOptions& options,
                        const Shard::Options& shard, StageFolders& folders,
                        Process::Network network, const LeasedRun* run, Reporter& reporter);
// Runs any other shard.
absl::Status ServeShard(const Shard::Options& shard, FileSystem& files, const Path& out,
                        Process::Network network, Reporter& reporter);

}  // namespace tally
