#include "server/run_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/errors.h"
#include "common/job_file.h"
#include "common/json.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr std::string_view kAddress = "address";
constexpr std::string_view kJob = "job.yaml";
constexpr std::string_view kLock = ".lock";
constexpr std::string_view kMetrics = "metrics.jsonl";
constexpr std::string_view kNextMetrics = "metrics.next.jsonl";
constexpr std::string_view kResult = "result.json";
constexpr std::string_view kStatus = "status.json";

// The kernel drops the lock with its process, so a folder is never left locked.
struct flock WholeFile() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

bool IsLocked(const Path& folder) {
  const absl::StatusOr<File> file = File::Open(folder / kLock, O_RDONLY);
  struct flock lock = WholeFile();
  return file.ok() &&
         (fcntl(file->descriptor(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK);
}

bool IsSameOrLonger(const proto::Job& before, proto::Job after) {
  if (before.has_epochs() && after.epochs() > before.epochs()) after.set_epochs(before.epochs());
  if (before.has_steps() && after.steps() > before.steps()) after.set_steps(before.steps());
  return JobDifferences(before, after).empty();
}

Json ResultOf(const proto::JobStatus& status) {
  const Json all = ToJson(status);
  Json result = {{"steps", status.step()}};
  for (const char* key : {"examples", "digest", "train_loss", "eval", "reproducible",
                          "examples_per_second", "workers", "servers"}) {
    result[key] = all[key];
  }
  result["rollbacks"] = 0;  // There are no checkpoints to roll back to.
  return result;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Open(const Path& path,
                                                           const proto::Job& job) {
  const auto unusable = [](const absl::Status& error) {
    return InputError(error.message(), "; choose another --out");
  };
  if (const absl::Status made = MakeFolder(path); !made.ok()) return unusable(made);
  if (!Exists(path / kLock)) {
    for (const Path& file : {path / kJob, path / kMetrics, path / kResult, path / kStatus,
                             path / kAddress, ModelPath(path)}) {
      if (Exists(file)) {
        return unusable(InputError(file.string(), " is not from a run, and would be written over"));
      }
    }
  }
  absl::StatusOr<File> file = File::Open(path / kLock, O_RDWR | O_CREAT);
  if (!file.ok()) return unusable(file.status());
  // Some network file systems have no locks at all. The job can run there, unguarded.
  if (struct flock lock = WholeFile();
      fcntl(file->descriptor(), F_OFD_SETLK, &lock) != 0 && (errno == EAGAIN || errno == EACCES)) {
    return unusable(InputError("another tally is running in ", path.string()));
  }
  std::unique_ptr<RunFolder> folder(new RunFolder(path, job, *std::move(file)));
  unlink((path / kAddress).c_str());
  RETURN_IF_ERROR(folder->CheckEarlierRun());
  return folder;
}

RunFolder::~RunFolder() { unlink((path_ / kAddress).c_str()); }

absl::Status RunFolder::CheckEarlierRun() const {
  // Without a model there is nothing to lose.
  if (!Exists(ModelPath(path_))) return absl::OkStatus();
  const absl::StatusOr<JobFile> before = JobFile::Load(path_ / kJob);
  if (!before.ok()) {
    return InputError("cannot tell which job made the model in ", path_.string(), " (",
                      before.status().message(), "); choose another --out, or delete the folder");
  }
  if (!IsSameOrLonger(before->job(), job_)) {
    return InputError(path_.string(), " holds the model of a different job (",
                      absl::StrJoin(JobDifferences(before->job(), job_), "; "),
                      "); choose another --out, or delete the folder");
  }
  return absl::OkStatus();
}

bool RunFolder::was_used() const { return Exists(path_ / kJob); }

absl::Status RunFolder::Begin(const std::string& address) {
  keeps_earlier_model_ = Exists(ModelPath(path_));
  if (!keeps_earlier_model_) RETURN_IF_ERROR(RecordJob());
  RETURN_IF_ERROR(WriteFile(MetricsPath(), {}));
  return WriteFile(path_ / kAddress, Payload(address + "\n"));
}

absl::Status RunFolder::RecordJob() const {
  for (const std::string_view name : {kStatus, kResult}) unlink((path_ / name).c_str());
  return WriteFile(path_ / kJob, Payload(PrintYaml(job_)));
}

Path RunFolder::MetricsPath() const {
  return path_ / (keeps_earlier_model_ ? kNextMetrics : kMetrics);
}

absl::Status RunFolder::AppendMetrics(const std::string& lines) {
  ASSIGN_OR_RETURN(const File file, File::Open(MetricsPath(), O_WRONLY | O_APPEND | O_CREAT));
  return file.Write(lines);
}

absl::Status RunFolder::SaveModel(const Payload& safetensors) {
  RETURN_IF_ERROR(WriteFile(ModelPath(path_), safetensors));
  if (!std::exchange(keeps_earlier_model_, false)) return absl::OkStatus();
  RETURN_IF_ERROR(RecordJob());
  if (rename((path_ / kNextMetrics).c_str(), MetricsPath().c_str()) != 0) {
    return FileError("write", MetricsPath());
  }
  return absl::OkStatus();
}

absl::Status RunFolder::SaveOutcome(const proto::JobStatus& status) {
  if (keeps_earlier_model_) return absl::OkStatus();
  if (status.state() == proto::JobStatus::DONE) {
    RETURN_IF_ERROR(WriteFile(path_ / kResult, Payload(JsonText(ResultOf(status)))));
  }
  return WriteFile(path_ / kStatus, Payload(JsonText(ToJson(status))));
}

std::optional<std::string> RunFolder::ReadAddress(const Path& folder) {
  const absl::StatusOr<std::string> text = ReadFile(folder / kAddress);
  if (!text.ok() || !IsLocked(folder)) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(*text));
}

bool RunFolder::HoldsFinished(const Path& folder, const proto::Job& job) {
  const absl::StatusOr<JobFile> before = JobFile::Load(folder / kJob);
  const absl::StatusOr<proto::JobStatus> outcome = ReadOutcome(folder);
  return before.ok() && JobDifferences(before->job(), job).empty() && outcome.ok() &&
         outcome->state() == proto::JobStatus::DONE && Exists(ModelPath(folder));
}

absl::StatusOr<proto::JobStatus> RunFolder::ReadOutcome(const Path& folder) {
  if (!Exists(folder / kLock)) {
    return InputError(
        folder.string(),
        " is not a run's folder; give the --out of a job, or HOST:PORT of its server 0");
  }
  if (!Exists(folder / kStatus)) {
    return absl::UnavailableError(absl::StrCat("the job in ", folder.string(),
                                               IsLocked(folder)
                                                   ? " is starting; try again"
                                                   : " was stopped before its end; run it again"));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder / kStatus));
  proto::JobStatus status;
  if (!FromJson(text, status).ok()) {
    return absl::DataLossError(
        absl::StrCat((folder / kStatus).string(), " is damaged; run the job again"));
  }
  return status;
}

}  // namespace tally
