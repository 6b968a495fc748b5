#include "cluster/launch/servers.h"

#include <cstdio>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "cluster/launch/prepare.h"
#include "cluster/page/page.h"
#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "server/coordinator/coordinator.h"

namespace tally {
namespace {

// A run that was killed, or that never began, has no outcome and gets no report.
std::optional<proto::JobStatus> WriteReport(const RunStore& store, FileSystem& disk,
                                            Reporter& reporter) {
  absl::StatusOr<proto::JobStatus> outcome = store.ReadOutcome();
  if (!outcome.ok()) return std::nullopt;
  const absl::Status written =
      disk.Publish(store.folder() / RunStore::kReport,
                   Payload(PageHtml(store.folder(), *outcome, /*is_live=*/false)));
  if (!written.ok()) reporter.Log(absl::StrCat("warning: ", written.message()));
  return *std::move(outcome);
}

}  // namespace

uint32_t Entropy() {
  std::random_device device;
  return std::uniform_int_distribution<uint32_t>(1, 1U << 31)(device);
}

absl::StatusOr<PreparedJob> Prepare(const JobFile& file, const std::optional<proto::Parent>& parent,
                                    int servers) {
  absl::StatusOr<PreparedJob> job = PrepareJob(file.job(), servers);
  if (!job.ok()) return file.Locate(job.status());
  if (parent) *job->plan.message.mutable_parent() = *parent;
  return job;
}

absl::Status SetParent(const std::optional<proto::Parent>& parent, int stage, proto::Plan& plan) {
  if (!parent || stage > 0) return absl::OkStatus();
  if (plan.has_parent()) return InputError("this program has start_from=; remove that, or --from");
  *plan.mutable_parent() = *parent;
  return absl::OkStatus();
}

absl::StatusOr<OwnFolders> OwnFolders::Open(const Path& out, const std::string& address,
                                            absl::Duration patience, Reporter& reporter) {
  OwnFolders own;
  if (LeaseFiles::AreUsedIn(out)) {
    ASSIGN_OR_RETURN(own.run, LeasedRun::Open({.out = out, .patience = patience}, reporter));
    ASSIGN_OR_RETURN(own.files, own.run->TakeAlone(address));
  }
  ASSIGN_OR_RETURN(own.folders, StageFolders::Open(out, own.files.get()));
  return own;
}

absl::StatusOr<OpenJob> BeginJob(PreparedJob job, int stage, StageFolders& folders,
                                 Reporter& reporter) {
  ASSIGN_OR_RETURN(RunFolder* const folder, folders.Get(stage));
  ASSIGN_OR_RETURN(FoundCheckpoints checkpoints, folder->Begin(job, Entropy()));
  if (stage > 0) {
    reporter.Log(absl::StrCat("the program goes on to its job ", stage + 1, ", in ",
                              folder->store().folder().string()));
  }
  for (const std::string& line : DescribeJob(job)) reporter.Log(line);
  if (!job.plan.workers_bring_model && !checkpoints.manifests.empty() &&
      checkpoints.manifests.back().plan().data_digest().empty()) {
    reporter.Log(std::string(kOnlySampled));
  }
  return OpenJob{std::move(job), std::move(checkpoints), stage, &folder->store()};
}

void LeaveReports(RunFolder& folder, Reporter& reporter) {
  const std::optional<proto::JobStatus> outcome =
      WriteReport(folder.store(), folder.disk(), reporter);
  if (!outcome) return;
  reporter.Progress(*outcome);
  for (const proto::VariantStatus& variant : outcome->variants()) {
    WriteReport(folder.store().Variant(variant.name()), folder.disk(), reporter);
  }
}

std::function<std::string()> TroubleOf(const LeasedRun* run) {
  return [run] { return run != nullptr ? run->trouble() : ""; };
}

// A name may resolve to loopback on its own host, or not yet at all, so a server with a name
// listens on every interface.
Address ListenAddress(const Address& advertised, const std::optional<Address>& listen) {
  Address address = listen.value_or(advertised);
  if (address.host == "localhost") address.host = "127.0.0.1";
  if (!listen && !address.IsNumeric()) address.host = "0.0.0.0";
  return address;
}

void WarnIfOpen(const Address& local, const Credentials& credentials, Reporter& reporter) {
  if (credentials.tls || !credentials.token.empty()) return;
  reporter.Log(
      absl::StrCat("warning: ", local.IsLoopback() ? "any user of this host" : "whoever reaches it",
                   " can join, read or stop the job; add --token-file FILE or --tls DIR"));
}

Shard::Options ShardOptions(const ServerOptions& options, int servers, const std::string& address,
                            const std::string& coordinator) {
  const bool is_first = options.shard == 0;
  return {.index = options.shard,
          .servers = servers,
          .coordinator = is_first ? Peer::kThisProcess : coordinator,
          .address = address,
          .patience = is_first ? absl::InfiniteDuration() : options.patience,
          .spare_bytes = options.spare_bytes,
          .peak_memory = PeakMemory,
          .embedding_bytes = options.embedding_bytes};
}

absl::Status Coordinate(std::optional<PreparedJob> job, const ServerOptions& options,
                        const Shard::Options& shard, StageFolders& folders,
                        Process::Network network, const LeasedRun* run, Reporter& reporter) {
  RunStore& store = folders.first().store();
  const Coordinator::Options settings{
      {Entropy(), shard.servers, options.min_workers, options.checkpoints},
      options.patience,
      options.linger,
      options.stage_patience,
      TroubleOf(run)};
  std::unique_ptr<Coordinator> coordinator;
  if (job) {
    ASSIGN_OR_RETURN(OpenJob open,
                     BeginJob(*std::exchange(job, std::nullopt), /*stage=*/0, folders, reporter));
    coordinator = std::make_unique<Coordinator>(std::move(open), settings);
  } else {
    if (network.node == nullptr)
      reporter.Log("without a JOB file, this server waits for a worker's program to register one");
    const auto open = [&](proto::Plan plan, int stage) -> absl::StatusOr<OpenJob> {
      RETURN_IF_ERROR(SetParent(options.parent, stage, plan));
      ASSIGN_OR_RETURN(PreparedJob registered, PrepareFromPlan(std::move(plan)));
      return BeginJob(std::move(registered), stage, folders, reporter);
    };
    coordinator = std::make_unique<Coordinator>(open, settings, store);
  }
  RETURN_IF_ERROR(folders.Announce(shard.address, options.credentials.token));
  if (options.address_pipe >= 0) dprintf(options.address_pipe, "%s", shard.address.c_str());
  const absl::Cleanup report = [&] {
    for (const auto& [stage, folder] : folders.all()) LeaveReports(*folder, reporter);
  };
  Process process({.compute_threads = UsableCores()}, std::move(network), reporter);
  process.AddCoordinator(std::move(coordinator));
  process.AddShard(std::make_unique<Shard>(shard, store.checkpoints()));
  return process.Run();
}

absl::Status ServeShard(const Shard::Options& shard, FileSystem& files, const Path& out,
                        Process::Network network, Reporter& reporter) {
  Process process({.compute_threads = UsableCores()}, std::move(network), reporter);
  process.AddShard(std::make_unique<Shard>(shard, CheckpointFiles(files, out)));
  return process.Run();
}

}  // namespace tally
