#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "common/base/file_system.h"
#include "common/numbers/floats.h"
#include "common/numbers/totals.h"
#include "proto/preprocessing.pb.h"
#include "proto/status.pb.h"
#include "server/results/tensorboard_log.h"
#include "server/store/checkpoint_files.h"
#include "server/store/first_weights_file.h"

namespace tally {

// See Result in proto/link.proto.
std::string ResultAndHistory(const proto::JobStatus& status, const Payload& metrics,
                             const Path& folder);

// The files that the coordinator writes. It calls this from disk tasks: one at a time, in order.
class RunStore {
 public:
  static constexpr std::string_view kJob = "job.yaml";
  static constexpr std::string_view kPreprocessing = "preprocessing.json";
  static constexpr std::string_view kConfig = "config.json";  // Of a transformer preset.
  static constexpr std::string_view kLock = ".lock";
  static constexpr std::string_view kRanking = "ranking.csv";
  static constexpr std::string_view kReport = "report.html";
  static constexpr std::string_view kVariants = "variants";
  static constexpr std::string_view kMetrics = "metrics.jsonl";
  static constexpr std::string_view kModel = "model.safetensors";
  static constexpr std::string_view kEmaModel = "model.ema.safetensors";
  static constexpr std::string_view kParent = "parent.json";
  static constexpr std::string_view kResult = "result.json";
  static constexpr std::string_view kStatus = "status.json";

  // What status.json has besides the status. A run of the first release has none of it.
  struct Checksums {
    std::map<std::string, std::string> files;  // The SHA-256s of a finished job's, by name.
    std::string origin;                        // See OriginOf.
  };
  // A hash of a job's data, and of the files of its first weights.
  static std::string OriginOf(const proto::Plan& plan);
  // Where one of a program's jobs has its files: the first in `folder`, the next in its "stage-2".
  static Path StageFolder(const Path& folder, int stage) {
    return CheckpointFiles::StageFolder(folder, stage);
  }

  // Keeps a reference to `disk`.
  RunStore(FileSystem& disk, Path folder, TensorBoardLog::Clock clock = absl::Now)
      : disk_(disk),
        folder_(std::move(folder)),
        clock_(std::move(clock)),
        tensorboard_(disk, folder_, clock_) {}

  const Path& folder() const { return folder_; }
  CheckpointFiles checkpoints() const { return {disk_, folder_}; }
  FirstWeightsFile first_weights() const { return {disk_, checkpoints().folder()}; }
  // That of a sweep's variant, in a folder within this one. Without a name, this one.
  RunStore& Variant(const std::string& name);
  // That of a program's later job, in its StageFolder. For stage 0, this one.
  RunStore& Stage(int stage);

  // Finds none only if the run has never committed one: lost state is an error, not a fresh start.
  absl::StatusOr<FoundCheckpoints> FindCheckpoints() const;

  // NotFound if the folder is no longer this process's to write.
  absl::Status CheckFolder() const { return disk_.MakeFolder(folder_); }

  // Forgets a run whose only checkpoint this is.
  void Discard(const proto::Manifest& checkpoint);

  absl::Status SaveJob(const proto::Plan& plan, const proto::Preprocessing& preprocessing);
  absl::Status Save(std::string_view name, const Payload& bytes);
  void Remove(std::string_view name);

  // Only once there is a checkpoint. After a failure, the next call writes all lines anew.
  absl::Status ReplaceMetrics(Payload lines);
  absl::Status AppendMetrics(const Payload& lines);

  // A model is written as a draft, piece by piece. One that is there stays until that is published.
  // `file` is kModel or kEmaModel.
  void DiscardModelDraft(std::string_view file = kModel) { disk_.DiscardDraft(folder_ / file); }
  absl::Status AppendToModelDraft(const Payload& piece, std::string_view file = kModel);
  absl::Status PublishModel(std::string sha256, std::string_view file = kModel);
  // Some megabytes of the published model, from an offset.
  struct ModelPiece {
    Payload data;
    int64_t file_bytes;
  };
  absl::StatusOr<ModelPiece> ReadModel(int64_t offset, std::string_view file = kModel) const;

  // The last call, however the job has ended. `state` is what a program's loop has left.
  absl::Status SaveOutcome(const proto::JobStatus& status, const LoopState& state = {});
  // NotFound if it has not ended.
  absl::StatusOr<proto::JobStatus> ReadOutcome() const;
  absl::StatusOr<LoopState> ReadLoopState() const;
  absl::StatusOr<Checksums> ReadChecksums() const;

 private:
  void RemoveMetrics();
  bool Has(std::string_view name) const { return disk_.Has(folder_ / name); }

  FileSystem& disk_;
  Path folder_;
  TensorBoardLog::Clock clock_;
  TensorBoardLog tensorboard_;
  Checksums checksums_;
  Payload metrics_;
  bool metrics_are_whole_ = false;
  std::map<std::string, std::unique_ptr<RunStore>> variants_;
  std::map<int, std::unique_ptr<RunStore>> stages_;
};

// Of what ReadOutcome gives.
inline bool IsDone(const absl::StatusOr<proto::JobStatus>& outcome) {
  return outcome.ok() && outcome->state() == proto::JobStatus::DONE;
}

}  // namespace tally
