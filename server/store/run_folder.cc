#include "server/store/run_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "common/storage/buckets.h"
#include "job/preset_rules.h"
#include "server/leases/lease_files.h"
#include "server/store/inheritance.h"
#include "server/store/parent_run.h"
#include "server/store/resume_check.h"

namespace tally {
namespace {

constexpr std::string_view kAddress = "address";
constexpr std::string_view kToken = "token";
constexpr std::array kOutputs = {
    RunStore::kJob,     RunStore::kPreprocessing, kAddress,          kToken,
    RunStore::kReport,  RunStore::kMetrics,       RunStore::kResult, RunStore::kStatus,
    RunStore::kModel,   RunStore::kEmaModel,      RunStore::kParent, RunStore::kRanking,
    RunStore::kVariants};

// The kernel drops the lock with its process, so a folder is never left locked.
struct flock WholeFile() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

bool IsLocked(const Path& folder) {
  const absl::StatusOr<File> file = File::Open(folder / RunStore::kLock, O_RDONLY);
  struct flock lock = WholeFile();
  return file.ok() &&
         (fcntl(file->descriptor(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK);
}

// A process that has just been killed or stopped takes a moment to let go.
bool Lock(const File& file) {
  const absl::Time deadline = absl::Now() + absl::Seconds(1);
  for (struct flock lock = WholeFile(); fcntl(file.descriptor(), F_OFD_SETLK, &lock) != 0;) {
    // Some network file systems have no locks at all. The job can run there, unguarded.
    if (errno != EAGAIN && errno != EACCES) break;
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return true;
}

// A copy of a run's folder may lack its hidden lock.
bool IsFromARun(FileSystem& disk, const Path& folder) {
  if (disk.Has(folder / RunStore::kLock)) return true;
  const auto found = CheckpointFiles(disk, folder).Find();
  return found.ok() && found->last_number > 0;
}

absl::Status Unusable(const absl::Status& error) {
  return InputError(error.message(), "; choose another --out");
}

absl::Status InUse(const Path& folder) {
  return Unusable(InputError("another tally is running in ", folder.string()));
}

absl::Status CheckOverwritesNothing(FileSystem& disk, const Path& folder) {
  // A run marks its folder before it writes any of these.
  const auto names = disk.List(folder).value_or(std::vector<std::string>());
  const auto found = std::ranges::find_first_of(kOutputs, names);
  if (found == kOutputs.end() || IsFromARun(disk, folder)) return absl::OkStatus();
  return Unusable(
      InputError((folder / *found).string(), " is not from a run, and would be written over"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Open(const Path& path) {
  std::unique_ptr<RunFolder> folder(new RunFolder(path));
  HeldFolder& disk = *folder->held_;
  if (const absl::Status made = disk.MakeFolder(path); !made.ok()) return Unusable(made);
  RETURN_IF_ERROR(CheckOverwritesNothing(FileSystem::Real(), path));
  absl::StatusOr<File> file = disk.Open(path / RunStore::kLock, O_RDWR | O_CREAT);
  if (!file.ok()) return Unusable(file.status());
  // A node may have come in this very moment.
  if (!Lock(*file) || LeaseFiles::AreUsedIn(path)) return InUse(path);
  disk.RelyOn(*std::move(file));
  folder->is_locked_ = true;
  disk.Remove(path / kAddress);
  return folder;
}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::OpenLeased(FileSystem& disk,
                                                                 const Path& path) {
  RETURN_IF_ERROR(CheckUsable(disk, path));
  const Path mark = path / RunStore::kLock;
  if (!disk.Has(mark)) RETURN_IF_ERROR(disk.Publish(mark, {}));
  return std::unique_ptr<RunFolder>(new RunFolder(disk, path));
}

absl::Status RunFolder::CheckUsable(FileSystem& disk, const Path& folder) {
  return IsLocked(folder) ? InUse(folder) : CheckOverwritesNothing(disk, folder);
}

bool RunFolder::IsOfARun(std::string_view name) {
  return std::ranges::count(kOutputs, name) > 0 || name == RunStore::kLock ||
         name == RunStore::kConfig || name == "checkpoints" || name.starts_with("stage-") ||
         name.starts_with("events.out.tfevents.");
}

RunFolder::~RunFolder() {
  if (is_locked_) disk_.Remove(path() / kAddress);
}

absl::Status RunFolder::Refusal(const Path& folder, std::string_view what) {
  return InputError(folder.string(), " holds ", what,
                    "; choose another --out, or delete the folder to start afresh");
}

absl::Status RunFolder::CheckResumes(const Path& folder, const proto::Manifest& newest,
                                     const Plan& plan) {
  if (const auto other = WhyNotFromParent(newest.plan(), plan.message))
    return Refusal(folder, *other);
  const std::optional<std::string> other = WhyCannotResume(newest, plan);
  if (!other) return absl::OkStatus();
  absl::Status refusal = Refusal(folder, *other);
  if (!Inheritance::Decide(newest, plan).ok()) return refusal;
  return InputError(refusal.message(), "; to go on from it under the new settings, give --from ",
                    folder.string(), " and another --out");
}

absl::StatusOr<FoundCheckpoints> RunFolder::Begin(PreparedJob& job, uint32_t new_run) {
  RETURN_IF_ERROR(CheckParentIsElsewhere(job.plan.message, path()));
  ASSIGN_OR_RETURN(FoundCheckpoints found, store_.FindCheckpoints());
  const auto holds = [&](std::string_view name) { return disk_.Has(path() / name); };
  const bool is_from_a_run =
      !found.manifests.empty() || holds(RunStore::kPreprocessing) || holds(RunStore::kJob);
  if (IsTransformer(job.plan.job().model()) && holds(RunStore::kConfig) && !is_from_a_run) {
    return InputError((path() / RunStore::kConfig).string(),
                      " is not from a run, and would be written over; choose another --out");
  }
  const bool has_parent = job.plan.message.has_parent();
  bool is_new = found.manifests.empty();
  if (!is_new) {
    const proto::Manifest& newest = found.manifests.back();
    absl::Status resumes = CheckResumes(path(), newest, job.plan);
    // With only the first weights there is nothing to lose, so a job that is mended may start.
    is_new = !resumes.ok();
    if (is_new && (newest.id().version() > newest.plan().parent().step() ||
                   (newest.plan().has_parent() && !has_parent) || !found.damage.empty() ||
                   disk_.Has(ModelPath(path())))) {
      return resumes;
    }
  }
  std::optional<proto::Manifest> parent;
  if (is_new && has_parent) {
    ASSIGN_OR_RETURN(parent, FindParentCheckpoint(job.plan));
  }
  if (is_new && !found.manifests.empty()) store_.Discard(std::exchange(found, {}).manifests.back());
  if (parent) {
    ASSIGN_OR_RETURN(const std::vector<std::string> notes,
                     StartFromParent(*std::move(parent), job.plan, new_run, store_));
    job.notes.insert(job.notes.end(), notes.begin(), notes.end());
    ASSIGN_OR_RETURN(found, store_.FindCheckpoints());
  } else if (!is_new && job.first_weights) {
    ASSIGN_OR_RETURN(const int64_t mended,
                     store_.checkpoints().MendFrozen(found.manifests.back(), job.first_weights));
    if (mended > 0) {
      job.notes.push_back(absl::StrCat("warning: the checkpoints had lost ",
                                       Count(mended, "frozen chunk"),
                                       ", now written anew from the first weights"));
    }
  }
  disk_.Remove(path() / RunStore::kStatus);
  RETURN_IF_ERROR(SaveParent(
      found.manifests.empty() ? job.plan.message : found.manifests.back().plan(), store_));
  RETURN_IF_ERROR(store_.SaveJob(job.plan.message, job.preprocessing));
  return found;
}

absl::Status RunFolder::Announce(const std::string& address, const std::string& token) {
  if (is_leased()) return absl::OkStatus();
  // Whoever finds the address finds its token.
  if (token.empty()) {
    disk_.Remove(TokenPath(path()));
  } else {
    RETURN_IF_ERROR(held_->WriteFile(TokenPath(path()), Payload(token + "\n"), Readers::kOwner));
  }
  return held_->WriteFile(path() / kAddress, Payload(address + "\n"), Readers::kOwner);
}

Path RunFolder::TokenPath(const Path& folder) {
  return (LeaseFiles::AreUsedIn(folder) ? folder / LeaseFiles::kFolder : folder) / kToken;
}

Path RunFolder::AddressPath(const Path& folder) {
  return folder / (LeaseFiles::AreUsedIn(folder) ? LeaseFiles::kFolder : kAddress);
}

absl::Status RunFolder::CheckOwner(const Path& folder) {
  const Path path = folder / kAddress;
  if (!Exists(path) || access(path.c_str(), R_OK) == 0 || errno != EACCES) return absl::OkStatus();
  return InputError("the job in ", folder.string(),
                    " is another user's; ask them for its address and its token");
}

std::optional<std::string> RunFolder::ReadAddress(const Path& folder) {
  if (LeaseFiles::AreUsedIn(folder)) return LeaseFiles::ReadAddress(folder);
  const absl::StatusOr<std::string> text = ReadFile(folder / kAddress);
  if (!text.ok() || !IsLocked(folder)) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(*text));
}

absl::StatusOr<proto::JobStatus> RunFolder::ReadOutcome(const Path& folder) {
  FileSystem& disk = FileSystemOf(folder);
  if (!IsFromARun(disk, folder)) {
    RETURN_IF_ERROR(CheckBucket(folder));
    return InputError(
        folder.string(),
        " is not a run's folder; give the --out of a job, or HOST:PORT of its server 0");
  }
  absl::StatusOr<proto::JobStatus> outcome = RunStore(disk, folder).ReadOutcome();
  if (!absl::IsNotFound(outcome.status())) return outcome;
  if (LeaseFiles::AreUsedIn(folder)) {
    return absl::UnavailableError(absl::StrCat(
        "the job in ", folder.string(),
        " has not ended, and no process answers for it; if none is left, start one to resume it"));
  }
  if (IsLocked(folder)) {
    return absl::UnavailableError(absl::StrCat("the job in ", folder.string(), " is starting, or ",
                                               (folder / kAddress).string(),
                                               " is lost; try again"));
  }
  const Path lost =
      folder / (Exists(folder / kAddress) && !Exists(folder / RunStore::kLock) ? RunStore::kLock
                                                                               : RunStore::kStatus);
  return absl::UnavailableError(absl::StrCat("the job in ", folder.string(),
                                             " was killed before its end, or ", lost.string(),
                                             " is lost; run the same command to resume it"));
}

}  // namespace tally
