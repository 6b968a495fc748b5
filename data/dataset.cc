#include "data/dataset.h"

#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "data/catalog.h"
#include "data/permutation.h"
#include "job/data_rules.h"

namespace tally {
namespace {

int64_t InOrder(int64_t position) { return position; }

std::string Short(const std::string& digest) { return digest.substr(0, 32) + "-"; }

}  // namespace

absl::Status InferInput(proto::Job& job) {
  if (job.data().train().table().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Source table, OpenSource(job.data().train(), job, nullptr));
  const int64_t width = table.inputs.row_size();
  if (job.model().input().empty()) job.mutable_model()->add_input(width);
  if (job.model().input(0) == width) return absl::OkStatus();
  return FieldError("model.input", "the table gives ", Count(width, "input"),
                    "; remove this field, and it is inferred");
}

absl::StatusOr<Dataset> Dataset::Open(const proto::Job& job, int64_t outputs) {
  const absl::StatusOr<proto::Data> data =
      job.data().dataset().empty() ? job.data() : FindDataset(job.data().dataset());
  if (!data.ok()) return Blame("data.dataset", data.status());
  ASSIGN_OR_RETURN(const Source source, OpenSource(data->train(), job, nullptr));
  ASSIGN_OR_RETURN(Examples train, Examples::Open(source, FieldsOf(job, "train"), job, outputs));
  Dataset dataset(std::move(train), source, job);
  if (data->has_eval()) RETURN_IF_ERROR(dataset.OpenEvaluation(data->eval(), job, outputs));
  if (job.data().balance() == proto::Data::CLASSES) RETURN_IF_ERROR(dataset.BalanceClasses());
  if (MixesExamples(job.data())) dataset.mixer_.emplace(job, outputs);
  return dataset;
}

Dataset::Dataset(Examples train, const Source& source, const proto::Job& job)
    : train_(std::move(train)),
      guards_{std::make_shared<const SourceGuard>(source)},
      seed_(DataSeed(job)),
      shuffle_(job.data().shuffle()),
      preprocessing_(source.preprocessing),
      notes_(source.notes) {
  preprocessing_.set_has_labels(train_.has_labels());
  preprocessing_.set_scales_bytes(source.scales_bytes());
  if (!source.channels_last && train_.inputs().channels_last()) {
    notes_.emplace_back("each example is read as [height, width, channels]");
  }
}

absl::Status Dataset::OpenEvaluation(const proto::Data::Split& split, const proto::Job& job,
                                     int64_t outputs) {
  if (split.has_fraction()) {
    const auto parts = Selection::HoldOut(train_.size(), split.fraction());
    if (!parts.ok()) return Blame("data.eval.fraction", parts.status());
    eval_ = train_.Select(parts->second);
    train_ = train_.Select(parts->first);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Source source, OpenSource(split, job, &preprocessing_));
  ASSIGN_OR_RETURN(eval_, Examples::Open(source, FieldsOf(job, "eval"), job, outputs));
  guards_.push_back(std::make_shared<const SourceGuard>(source));
  for (const std::string& note : source.notes) notes_.push_back("evaluation: " + note);
  if (source.scales_bytes() != preprocessing_.scales_bytes()) {
    notes_.emplace_back(
        "warning: only one of 'train' and 'eval' has 8-bit inputs, which are scaled to [0, 1]");
  }
  return absl::OkStatus();
}

absl::Status Dataset::BalanceClasses() {
  return guards_.front()->Read([&] {
    const absl::StatusOr<std::vector<int32_t>> classes = train_.Classes();
    if (!classes.ok()) return Blame("data.balance", classes.status());
    balance_ = std::make_shared<const Balance>(*classes, seed_);
    return absl::OkStatus();
  });
}

std::string Dataset::Fingerprint() const {
  std::string sample;
  train_.AppendSample(sample);
  if (eval_) eval_->AppendSample(sample);
  return Sha256(sample);
}

std::string Dataset::Digest() const {
  std::string digest;
  for (const auto& guard : guards_) {
    for (const SourceGuard::Part& part : guard->parts()) digest += Short(part.digest);
  }
  // The values mean something else under other names of classes, or other means of columns.
  const auto order = [](const Examples& split) { return split.inputs().channels_last() ? 1 : 0; };
  return digest + Sha256(absl::StrCat(order(train_), eval_ ? order(*eval_) : 0,
                                      preprocessing_.SerializeAsString()))
                      .substr(0, 32);
}

Path Dataset::FileThatDiffers(std::string_view digest) const {
  for (const auto& guard : guards_) {
    for (const SourceGuard::Part& part : guard->parts()) {
      if (!absl::ConsumePrefix(&digest, Short(part.digest))) return part.array.path();
    }
  }
  return train_.inputs().array().path();
}

absl::Status Dataset::LoadTraining(int64_t epoch, Range positions, Batch& batch) const {
  // Of all examples, even if the epoch ends early: `drop_last` leaves out other ones each time.
  const Permutation shuffled(train_.size(), seed_, epoch);
  const auto order = [&](int64_t position) {
    if (balance_ != nullptr) return (*balance_)(epoch, position);
    return shuffle_ ? shuffled(position) : position;
  };
  return guards_.front()->Read([&]() -> absl::Status {
    RETURN_IF_ERROR(train_.Load(positions, order, epoch, batch));
    if (!mixer_) return absl::OkStatus();
    const auto partner = [&](int64_t position) {
      return order(mixer_->Partner(epoch, position, train_.size()));
    };
    thread_local Batch partners;
    RETURN_IF_ERROR(train_.Load(positions, partner, epoch, partners));
    mixer_->Mix(epoch, positions, partners, batch);
    return absl::OkStatus();
  });
}

absl::Status Dataset::LoadEvaluation(Range examples, Batch& batch) const {
  if (!eval_) return absl::InternalError("the job has no evaluation data");
  return guards_.back()->Read([&] { return eval_->Load(examples, InOrder, std::nullopt, batch); });
}

}  // namespace tally
