#include "data/examples.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "job/embedding_rules.h"

namespace tally {
namespace {

Shape RowShape(const Array& array) { return {array.shape().begin() + 1, array.shape().end()}; }

// Two classes may also share one output, under binary_cross_entropy.
absl::Status CheckClasses(const proto::Preprocessing& preprocessing, const proto::Job& job,
                          int64_t outputs) {
  const proto::Job::Loss loss = job.loss();
  const int64_t count = preprocessing.classes_size();
  if (count > 0 && loss == proto::Job::MSE)
    return InputError("the targets are classes; write 'loss: cross_entropy'");
  if (count == 0 || count == outputs ||
      (count == 2 && outputs == 1 && loss == proto::Job::BINARY_CROSS_ENTROPY)) {
    return absl::OkStatus();
  }
  const std::vector<std::string> names(preprocessing.classes().begin(),
                                       preprocessing.classes().end());
  return InputError("there are ", count, " classes (", Some(names), "), but the model has ",
                    Count(outputs, "output"), "; give its last layer ", count, " features, ",
                    job.model().graph().empty() ? absl::StrCat("or its preset ", count, " classes")
                                                : "and save it again");
}

// Whether the targets are class labels, as opposed to a value for each output.
absl::StatusOr<bool> AreLabels(const Array& targets, proto::Job::Loss loss, int64_t outputs) {
  const bool single = targets.row_size() == 1;
  const auto mismatch = [&](std::string_view remedy) {
    return InputError("each target in ", targets.path().string(), " has shape ",
                      ShapeText(single ? Shape{1} : RowShape(targets)),
                      ", but the model's last layer gives ", ShapeText({outputs}), "; ", remedy);
  };
  if (loss == proto::Job::CROSS_ENTROPY) {
    if (!single) return mismatch("cross_entropy takes one class number each: targets.argmax(1)");
    if (outputs == 1) {
      return mismatch("cross_entropy needs an output for each class, so at least 2");
    }
    return true;
  }
  if (targets.row_size() == outputs) return false;
  if (single && loss == proto::Job::BINARY_CROSS_ENTROPY) return true;
  return mismatch("this loss needs a target for each output");
}

absl::Status CheckTargets(const Array& targets, bool are_labels, proto::Job::Loss loss,
                          int64_t outputs) {
  std::vector<float> row(targets.row_size());
  for (int64_t example = 0; example < targets.rows(); ++example) {
    targets.ReadRow(example, row.data());
    for (const float value : row) {
      const auto wrong = [&](const auto&... remedy) {
        return InputError("example ", example, " (counting from 0) of ", targets.path().string(),
                          " has the ", are_labels ? "label " : "target ", value, remedy...);
      };
      if (!std::isfinite(value)) return wrong("; remove or repair it");
      if (are_labels && !IsLabel(value, outputs)) {
        return wrong(", but the model has ", outputs,
                     " outputs, so labels are whole numbers from 0 to ", outputs - 1,
                     "; repair the label, or change the last layer");
      }
      if (!are_labels && loss == proto::Job::BINARY_CROSS_ENTROPY && (value < 0 || value > 1)) {
        return wrong(", but binary_cross_entropy takes targets from 0 to 1");
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> VetTargets(const Source& source, const proto::Job& job, int64_t outputs) {
  if (source.are_tokens) return true;  // They have been checked.
  const Array& y = source.targets;
  if (y.rows() != source.inputs.rows()) {
    return InputError(y.path().string(), " has ", Count(y.rows(), "target"), ", but ",
                      source.inputs.path().string(), " has ",
                      Count(source.inputs.rows(), "example"));
  }
  RETURN_IF_ERROR(CheckClasses(source.preprocessing, job, outputs));
  ASSIGN_OR_RETURN(const bool are_labels, AreLabels(y, job.loss(), outputs));
  RETURN_IF_ERROR(CheckTargets(y, are_labels, job.loss(), outputs));
  return are_labels;
}

}  // namespace

absl::StatusOr<Examples> Examples::Open(const Source& source, const SplitFields& fields,
                                        const proto::Job& job, int64_t outputs) {
  absl::StatusOr<Inputs> inputs = Inputs::Open(source.inputs, source.channels_last, job);
  if (!inputs.ok()) return Blame(fields.inputs, inputs.status());
  const absl::StatusOr<bool> are_labels = VetTargets(source, job, outputs);
  if (!are_labels.ok()) return Blame(fields.targets, are_labels.status());
  Examples examples(*std::move(inputs), source.targets, *are_labels, outputs,
                    job.data().balance() == proto::Data::CLASSES);
  examples.are_tokens_ = source.are_tokens;
  examples.ids_ = source.ids;
  examples.empty_ids_ = EmptyIdLists(job);
  return examples;
}

Examples Examples::Select(Selection rows) const {
  Examples selected = *this;
  selected.rows_ = rows;
  return selected;
}

absl::Status Examples::Load(Range positions, absl::FunctionRef<int64_t(int64_t)> order,
                            std::optional<int64_t> epoch, Batch& batch) const {
  const int64_t width = inputs_.array().row_size();
  batch.size = positions.size();
  if (are_tokens_) {
    batch.tokens.resize(batch.size * width);
    batch.labels.resize(batch.size * width);
    for (int64_t i = 0; i < batch.size; ++i) {
      RETURN_IF_ERROR(LoadTokens(rows_[order(positions.lo + i)], &batch.tokens[i * width],
                                 &batch.labels[i * width]));
    }
    return absl::OkStatus();
  }
  batch.inputs.resize(batch.size * width);
  batch.labels.resize(has_labels_ ? batch.size : 0);
  batch.values.resize(has_labels_ ? 0 : batch.size * targets_.row_size());
  std::vector<int64_t> examples(batch.size);
  for (int64_t i = 0; i < batch.size; ++i) {
    const int64_t position = positions.lo + i;
    const int64_t example = examples[i] = rows_[order(position)];
    // An example that recurs is augmented anew each time, as if in an epoch of its own.
    const std::optional<int64_t> turn = epoch && recur_ ? *epoch * size() + position : epoch;
    if (width > 0) RETURN_IF_ERROR(inputs_.Load(example, turn, &batch.inputs[i * width]));
    if (has_labels_) {
      float label = 0;
      targets_.ReadRow(example, &label);
      // The file may have been written over since its labels were checked.
      if (!IsLabel(label, outputs_)) return ChangedInUse(targets_.file().path());
      batch.labels[i] = static_cast<int32_t>(label);
    } else {
      targets_.ReadRow(example, &batch.values[i * targets_.row_size()]);
    }
  }
  return ids_ ? LoadIds(examples, batch) : absl::OkStatus();
}

absl::Status Examples::LoadIds(absl::Span<const int64_t> examples, Batch& batch) const {
  batch.ids = empty_ids_;
  RETURN_IF_ERROR(ids_->Read(examples, absl::MakeSpan(batch.ids)));
  for (IdLists& column : batch.ids) column.index.Assign(column.keys);
  return absl::OkStatus();
}

absl::Status Examples::LoadTokens(int64_t example, int64_t* tokens, int32_t* labels) const {
  thread_local std::vector<float> row;
  row.resize(targets_.row_size());
  const auto read = [&]<typename Token>(const Array& array, Token* to) {
    array.ReadRow(example, row.data());
    // The file may have been written over since it was checked.
    if (!std::ranges::all_of(row, [&](float token) { return IsLabel(token, outputs_); }))
      return ChangedInUse(array.file().path());
    std::ranges::transform(row, to, [](float token) { return static_cast<Token>(token); });
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(read(inputs_.array(), tokens));
  return read(targets_, labels);
}

absl::StatusOr<std::vector<int32_t>> Examples::Classes() const {
  if (targets_.row_size() != 1) {
    return InputError("needs one class for each example, but each has ", targets_.row_size(),
                      " targets; remove it");
  }
  std::vector<int32_t> classes(size());
  for (int64_t i = 0; i < size(); ++i) {
    float target = 0;
    targets_.ReadRow(rows_[i], &target);
    if (!IsLabel(target, has_labels_ ? outputs_ : 2)) {
      return InputError("needs classes, but example ", rows_[i], " (counting from 0) of ",
                        targets_.path().string(), " has the target ", target, "; remove 'balance'");
    }
    classes[i] = static_cast<int32_t>(target);
  }
  return classes;
}

void Examples::AppendSample(std::string& bytes) const {
  static constexpr int64_t kSampled = 256;
  absl::StrAppend(&bytes, size(), ";");
  for (int64_t i = 0; i < size(); i += CeilDiv(size(), kSampled)) {
    const int64_t example = rows_[i];
    absl::StrAppend(
        &bytes, static_cast<uint32_t>(absl::ComputeCrc32c(inputs_.array().RowBytes(example))), ",",
        static_cast<uint32_t>(absl::ComputeCrc32c(targets_.RowBytes(example))), ";");
  }
}

}  // namespace tally
