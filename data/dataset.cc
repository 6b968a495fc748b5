#include "data/dataset.h"

#include <utility>
#include <vector>

#include "common/errors.h"
#include "common/sha256.h"
#include "data/catalog.h"
#include "data/permutation.h"

namespace tally {
namespace {

// Training inputs and targets, then those of evaluation if there is any.
absl::StatusOr<std::vector<DataFile>> FilesOf(const proto::Data& data) {
  std::vector<DataFile> files;
  if (!data.dataset().empty()) {
    const absl::StatusOr<NamedDataset> named = FindDataset(data.dataset());
    if (!named.ok()) return Blame("data.dataset", named.status());
    ASSIGN_OR_RETURN(const auto paths, FetchDataset(*named));
    for (const Path& path : paths) files.push_back({path, "data.dataset"});
    return files;
  }
  files = {{data.train().inputs(), "data.train.inputs"},
           {data.train().targets(), "data.train.targets"}};
  if (data.has_eval()) {
    files.push_back({data.eval().inputs(), "data.eval.inputs"});
    files.push_back({data.eval().targets(), "data.eval.targets"});
  }
  return files;
}

int64_t InOrder(int64_t position) { return position; }

}  // namespace

absl::StatusOr<Dataset> Dataset::Open(const proto::Job& job, int64_t outputs) {
  ASSIGN_OR_RETURN(const std::vector<DataFile> files, FilesOf(job.data()));
  ASSIGN_OR_RETURN(Examples train, Examples::Open(files[0], files[1], job, outputs));
  std::optional<Examples> eval;
  if (files.size() > 2) {
    ASSIGN_OR_RETURN(eval, Examples::Open(files[2], files[3], job, outputs));
  }
  return Dataset(std::move(train), std::move(eval), job);
}

Dataset::Dataset(Examples train, std::optional<Examples> eval, const proto::Job& job)
    : train_(std::move(train)),
      eval_(std::move(eval)),
      seed_(job.seed()),
      shuffle_(job.data().shuffle()) {}

std::string Dataset::Fingerprint() const {
  std::string sample;
  train_.AppendSample(sample);
  if (eval_) eval_->AppendSample(sample);
  return Sha256(sample);
}

absl::Status Dataset::LoadTraining(int64_t epoch, Range positions, Batch& batch) const {
  if (!shuffle_) return train_.Load(positions, InOrder, batch);
  return train_.Load(positions, Permutation(train_.size(), seed_, epoch), batch);
}

absl::Status Dataset::LoadEvaluation(Range examples, Batch& batch) const {
  if (!eval_) return absl::InternalError("the job has no evaluation data");
  return eval_->Load(examples, InOrder, batch);
}

}  // namespace tally
