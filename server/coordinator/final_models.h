#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/protocol/machine.h"
#include "job/prepared_job.h"
#include "server/coordinator/snapshot_reader.h"
#include "server/coordinator/training.h"
#include "server/store/run_store.h"

namespace tally {

// Saves the models of a job that has finished training. It first copies each from the shards into a
// draft, piece by piece, which a fault may undo. Then it publishes them with the job's other files.
class FinalModels {
 public:
  // It keeps references to all of these.
  struct Context {
    Outbox& out;
    const PreparedJob& job;
    SnapshotReader& reader;
    Training& training;
    RunStore& store;
  };

  // `on_end` gets the job's outcome: after Publish, or once a draft cannot be written.
  FinalModels(Context context, std::function<void(const absl::Status&)> on_end)
      : out_(context.out),
        job_(context.job),
        reader_(context.reader),
        training_(context.training),
        store_(context.store),
        on_end_(std::move(on_end)) {}

  bool begun() const { return attempt_ != nullptr; }
  void Begin(PinnedModel model);
  // Removes the drafts, unless they are being published.
  void Abandon();

  bool drafted() const { return begun() && attempt_->part == job_.plan.num_parts(); }
  // `describe` fills in the status, which the files repeat.
  void Publish(const proto::Manifest& checkpoint,
               absl::FunctionRef<void(proto::JobStatus&)> describe);
  bool publishing() const { return publishing_; }

  // Of the models, by part, once they are begun.
  const std::vector<Version>& versions() const { return attempt_->model.versions; }
  // Adds the digests, once the models are published.
  void Describe(proto::JobStatus& status) const;

 private:
  class Draft;
  // Tasks share it, and check that it is still the present one.
  struct Attempt {
    PinnedModel model;
    int part = 0;                          // That is being copied.
    std::vector<std::string> digests;      // Of those before. Empty for one that has diverged.
    std::vector<std::string> ema_digests;  // The same, if the job has `ema`.
  };

  void DraftNextPart();
  void BeginDraft(bool ema);
  void CopyPiece(const std::shared_ptr<Draft>& draft, int piece);
  void EndDraft(bool ema, std::string digest);
  void OnPublished(const absl::Status& status);

  Outbox& out_;
  const PreparedJob& job_;
  SnapshotReader& reader_;
  Training& training_;
  RunStore& store_;
  const std::function<void(const absl::Status&)> on_end_;

  std::shared_ptr<Attempt> attempt_;
  bool publishing_ = false;
  bool published_ = false;
};

}  // namespace tally
