#include "cluster/launch/verify.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "cluster/launch/daemons.h"
#include "cluster/launch/prepare.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/protocol/plan.h"
#include "common/protocol/wire.h"
#include "common/storage/buckets.h"
#include "common/storage/location.h"
#include "data/files/bucket_copy.h"
#include "data/files/mapped_file.h"
#include "server/store/checkpoint_model.h"
#include "server/store/frozen_files.h"
#include "server/store/resume_check.h"
#include "server/store/run_folder.h"
#include "server/store/stored_run.h"
#include "worker/workload.h"

namespace tally {
namespace {

template <typename... Pieces>
absl::Status CannotCheck(const Pieces&... reason) {
  return absl::FailedPreconditionError(absl::StrCat("cannot check this run: ", reason...));
}

absl::Status CheckClass(const proto::Manifest& manifest, Version from, const proto::Plan& plan,
                        const Device& device) {
  if (manifest.mixed()) return CannotCheck("workers that round differently took part in it");
  ASSIGN_OR_RETURN(const auto workload,
                   OpenWorkload(plan, *device.backend, {.lanes = 1}, ShardPlace::kThisProcess));
  const int64_t changed_at = Supersedes(workload->arithmetic, manifest.arithmetic())
                                 ? manifest.id().version()
                                 : manifest.arithmetic_changed_at();
  if (from < Version(changed_at)) {
    return CannotCheck("its checkpoints are intact, but ", EarlierSteps(Version(changed_at)),
                       "; verify it with the release that ran them, or train on and verify the "
                       "steps after ",
                       changed_at);
  }
  if (workload->arithmetic.hash() == manifest.arithmetic().hash()) return absl::OkStatus();
  return CannotCheck("its class is ", DescribeClass(manifest.arithmetic()), ", and this host's is ",
                     DescribeClass(workload->arithmetic), "; use a host like its workers");
}

absl::Status LinkPieces(const proto::Manifest& manifest, const CheckpointFiles& from,
                        const CheckpointFiles& to) {
  RETURN_IF_ERROR(MakeFolder(to.folder()));
  std::set<Path> names;
  for (const proto::StoredChunk& chunk : manifest.chunks())
    names.insert(from.PiecePath(manifest.id(), chunk.shard()).filename());
  for (const proto::RowFile& file : manifest.rows().files())
    names.insert(from.RowsPath(file.checkpoint(), file.shard()).filename());
  ASSIGN_OR_RETURN(const std::vector<std::string> all, from.disk().List(from.folder()));
  for (const std::string& name : all) {
    if (IsFrozenFile(name, manifest.id().run())) names.insert(name);
  }
  for (const Path& name : names) {
    const Path link = to.folder() / name;
    if (IsInBucket(from.folder())) {
      RETURN_IF_ERROR(CopyFromBucket(from.folder() / name, link));
      continue;
    }
    std::error_code error;
    std::filesystem::create_symlink(std::filesystem::absolute(from.folder() / name), link, error);
    if (error) return FileError("write", link);
  }
  return absl::OkStatus();
}

// The folder's job, ending at the checkpoint.
absl::StatusOr<PreparedJob> JobUpTo(const proto::Manifest& checkpoint, const Path& folder,
                                    absl::Span<const std::string> assignments, Reporter& reporter) {
  ASSIGN_OR_RETURN(const JobFile file, ReadStoredJob(folder, assignments));
  proto::Job job = file.job();
  job.set_steps(checkpoint.id().version());
  // The rates must fall as they did in the job that made the checkpoint.
  job.clear_stop_at_step();
  ASSIGN_OR_RETURN(const Schedule whole, MakeSchedule(checkpoint.plan()));
  const proto::LrSchedule rates = PinnedOptimizer(checkpoint.plan().job(), whole).schedule();
  if (rates.has_steps()) job.mutable_optimizer()->mutable_schedule()->set_steps(rates.steps());
  absl::StatusOr<PreparedJob> prepared = PrepareJob(job);
  if (!prepared.ok()) return file.Locate(prepared.status());
  const std::optional<std::string> other = WhyCannotResume(checkpoint, prepared->plan);
  if (!other) return prepared;
  // If only a few examples differ, the replay shows whether these steps have used them.
  proto::Manifest sampled = checkpoint;
  sampled.mutable_plan()->clear_data_digest();
  if (WhyCannotResume(sampled, prepared->plan))
    return InputError(folder.string(), " holds ", *other, "; --set may only say where its data is");
  reporter.Log(absl::StrCat("warning: ", folder.string(), " holds ", *other));
  return prepared;
}

// Runs the job from a checkpoint to its end, in `scratch`. Returns its last manifest.
absl::StatusOr<proto::Manifest> Replay(const CheckpointFiles& files, proto::Manifest from,
                                       PreparedJob job, RunStore& scratch, const Device& device,
                                       Reporter& reporter) {
  RETURN_IF_ERROR(LinkPieces(from, files, scratch.checkpoints()));
  from.set_at_rest(true);
  FoundCheckpoints start{.last_number = from.id().number()};
  start.manifests.push_back(std::move(from));
  RETURN_IF_ERROR(ReplayInProcess(std::move(job), std::move(start), scratch, device, reporter));
  ASSIGN_OR_RETURN(FoundCheckpoints found, scratch.FindCheckpoints());
  return std::move(found.manifests.back());
}

bool SameState(const proto::StoredChunk& a, const proto::StoredChunk& b) {
  return a.crc32c() == b.crc32c() && std::ranges::equal(a.updates(), b.updates()) &&
         std::ranges::equal(a.scalars(), b.scalars());
}

// Of a checkpoint's weights, as a safetensors file. It checks every chunk.
absl::StatusOr<std::string> DigestOf(const CheckpointFiles& files,
                                     const proto::Manifest& manifest) {
  Sha256Stream hash;
  RETURN_IF_ERROR(ReadModel(files, manifest, 0, [&](const Payload& piece) {
    hash.Add(piece);
    return absl::OkStatus();
  }));
  return hash.Finish();
}

// `digest` is that of the model which a job that ends at version `end` has.
absl::Status CheckModelFile(const Path& folder, Version end, const std::string& digest) {
  const absl::StatusOr<proto::JobStatus> outcome = RunFolder::ReadOutcome(folder);
  if (absl::IsDataLoss(outcome.status())) return outcome.status();
  if (!IsDone(outcome)) return absl::OkStatus();
  const Path path = RunFolder::ModelPath(folder);
  if (Version(outcome->step()) != end || !IsThere(path)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const MappedFile model, MapStored(path));
  if (model.Sha256() == digest) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the checkpoints agree, but ", path.string(),
                                          " is not the model that they hold"));
}

}  // namespace

std::string EarlierSteps(Version first_replayable) {
  return absl::StrCat("steps 0 to ", first_replayable,
                      " were computed in an earlier arithmetic, which this release cannot replay");
}

absl::StatusOr<Verified> VerifyRun(const Path& folder, absl::Span<const std::string> assignments,
                                   const Device& device, Reporter& reporter) {
  const CheckpointFiles files(FileSystemOf(folder), folder);
  ASSIGN_OR_RETURN(const FoundCheckpoints found, files.Find());
  if (!found.damage.empty()) return absl::DataLossError(found.damage.back());
  RETURN_IF_ERROR(CheckNewestCheckpoint(folder, found));
  if (found.manifests.size() < 2) {
    const std::string missing = absl::StrJoin(MissingManifests(folder), "; ");
    return InputError(folder.string(), " has ", Count(std::ssize(found.manifests), "checkpoint"),
                      missing.empty() ? "" : ", and ", missing,
                      "; give the --out of a job that has kept two");
  }
  const proto::Manifest& to = found.manifests.back();
  if (to.plan().has_program() || !to.plan().variants().empty()) {
    return InputError("verify replays one job file; to check ",
                      to.plan().has_program() ? "an attached program, run it"
                                              : "a sweep, train a variant's job.yaml",
                      " with another --out, and compare the digests");
  }
  const proto::Manifest& from = found.manifests[found.manifests.size() - 2];
  ASSIGN_OR_RETURN(PreparedJob job, JobUpTo(to, folder, assignments, reporter));
  RETURN_IF_ERROR(DigestOf(files, from).status());
  ASSIGN_OR_RETURN(const std::string stored, DigestOf(files, to));
  Verified verified{Version(from.id().version()), Version(to.id().version()), stored,
                    Version(to.arithmetic_changed_at())};
  RETURN_IF_ERROR(CheckClass(to, verified.from, job.plan.message, device));

  std::string scratch_path = std::filesystem::temp_directory_path() / "tally-verify-XXXXXX";
  if (mkdtemp(scratch_path.data()) == nullptr) return FileError("create", scratch_path);
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(scratch_path, ignored);
  };
  RunStore scratch(FileSystem::Real(), scratch_path);
  ASSIGN_OR_RETURN(const proto::Manifest replayed,
                   Replay(files, from, std::move(job), scratch, device, reporter));
  ASSIGN_OR_RETURN(const proto::JobStatus outcome, scratch.ReadOutcome());

  const std::string steps = absl::StrCat("steps ", verified.from, " to ", verified.to);
  ASSIGN_OR_RETURN(const std::string digest, DigestOf(scratch.checkpoints(), replayed));
  if (digest != verified.digest) {
    return absl::DataLossError(absl::StrCat(steps, " give sha256 ", digest,
                                            " here, but the checkpoint has ", verified.digest));
  }
  if (!std::ranges::equal(replayed.chunks(), to.chunks(), SameState)) {
    return absl::DataLossError(absl::StrCat(steps, " give another optimizer state here"));
  }
  RETURN_IF_ERROR(CheckModelFile(folder, verified.to, outcome.digest()));
  RETURN_IF_ERROR(ReadStoredPreprocessing(folder).status());
  if (const std::vector<std::string> damage = FindDamage(folder); !damage.empty())
    return absl::DataLossError("the checkpoints agree, but " + absl::StrJoin(damage, "; "));
  return verified;
}

}  // namespace tally
