#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "proto/job.pb.h"
#include "server/run_store.h"

namespace tally {

// The folder that --out names. docs/commands.md lists its files.
class RunFolder final : public RunStore {
 public:
  // Creates and locks the folder. Refuses one that is in use, or that holds the model of another
  // job than this one or a shorter one.
  static absl::StatusOr<std::unique_ptr<RunFolder>> Open(const Path& path, const proto::Job& job);
  ~RunFolder() override;

  bool was_used() const;

  // Records the job, and where its server listens. If the folder has a model, that and its records
  // stay as they are until this run has a model to put in their place.
  absl::Status Begin(const std::string& address);

  absl::Status AppendMetrics(const std::string& lines) override;
  absl::Status SaveModel(const Payload& safetensors) override;
  absl::Status SaveOutcome(const proto::JobStatus& status) override;

  // For other processes.
  static Path ModelPath(const Path& folder) { return folder / "model.safetensors"; }
  // The address of the job's server 0, while it runs.
  static std::optional<std::string> ReadAddress(const Path& folder);
  // Whether this very job was done there, and its model is still there.
  static bool HoldsFinished(const Path& folder, const proto::Job& job);
  // How the job ended.
  static absl::StatusOr<proto::JobStatus> ReadOutcome(const Path& folder);

 private:
  RunFolder(Path path, proto::Job job, File lock)
      : path_(std::move(path)), job_(std::move(job)), lock_(std::move(lock)) {}

  absl::Status CheckEarlierRun() const;
  absl::Status RecordJob() const;
  Path MetricsPath() const;

  Path path_;
  proto::Job job_;
  File lock_;
  bool keeps_earlier_model_ = false;
};

}  // namespace tally
