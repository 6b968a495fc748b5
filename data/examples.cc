#include "data/examples.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/crc/crc32c.h"
#include "common/errors.h"

namespace tally {
namespace {

Shape RowShape(const Array& array) { return {array.shape().begin() + 1, array.shape().end()}; }

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

absl::Status CheckInputs(const Array& inputs, const Shape& wanted) {
  const Shape row = RowShape(inputs);
  const bool same_size = inputs.row_size() == Elements(wanted);
  if (same_size &&
      (wanted.size() == 1 || row.size() == 1 || WithoutOnes(row) == WithoutOnes(wanted))) {
    return absl::OkStatus();
  }
  return InputError("each example in ", inputs.path().string(), " has shape ", ShapeText(row),
                    ", but 'model.input' is ", ShapeText(wanted),
                    same_size ? "; images must be saved as [examples, channels, height, width]"
                              : "; change 'model.input', or the data");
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

bool IsLabel(float value, int64_t classes) {
  return value == std::floor(value) && value >= 0 && value < static_cast<double>(classes);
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

std::vector<float> PerChannel(const google::protobuf::RepeatedField<double>& values,
                              int64_t channels, float otherwise) {
  if (values.size() > 1) return {values.begin(), values.end()};
  std::vector<float> same(channels, values.empty() ? otherwise : static_cast<float>(values[0]));
  return same;
}

}  // namespace

absl::StatusOr<Examples> Examples::Open(const DataFile& inputs, const DataFile& targets,
                                        const proto::Job& job, int64_t outputs) {
  absl::StatusOr<Array> x = Array::Open(inputs.path);
  const Shape input(job.model().input().begin(), job.model().input().end());
  if (const absl::Status status = x.ok() ? CheckInputs(*x, input) : x.status(); !status.ok()) {
    return Blame(inputs.field, status);
  }

  auto examples = [&]() -> absl::StatusOr<Examples> {
    ASSIGN_OR_RETURN(Array y, Array::Open(targets.path));
    if (y.rows() != x->rows()) {
      return InputError(y.path().string(), " has ", Count(y.rows(), "target"), ", but ",
                        x->path().string(), " has ", Count(x->rows(), "example"));
    }
    ASSIGN_OR_RETURN(const bool are_labels, AreLabels(y, job.loss(), outputs));
    RETURN_IF_ERROR(CheckTargets(y, are_labels, job.loss(), outputs));
    return Examples(*std::move(x), std::move(y), are_labels, job, outputs);
  }();
  if (!examples.ok()) return Blame(targets.field, examples.status());
  return examples;
}

Examples::Examples(Array inputs, Array targets, bool has_labels, const proto::Job& job,
                   int64_t outputs)
    : inputs_(std::move(inputs)),
      targets_(std::move(targets)),
      has_labels_(has_labels),
      outputs_(outputs),
      mean_(PerChannel(job.data().normalize().mean(), job.model().input(0), 0)),
      deviation_(PerChannel(job.data().normalize().std(), job.model().input(0), 1)) {}

absl::Status Examples::Load(Range positions, absl::FunctionRef<int64_t(int64_t)> order,
                            Batch& batch) const {
  batch.size = positions.size();
  batch.inputs.resize(batch.size * inputs_.row_size());
  batch.labels.resize(has_labels_ ? batch.size : 0);
  batch.values.resize(has_labels_ ? 0 : batch.size * targets_.row_size());
  for (int64_t i = 0; i < batch.size; ++i) {
    const int64_t example = order(positions.lo + i);
    RETURN_IF_ERROR(LoadInput(example, &batch.inputs[i * inputs_.row_size()]));
    if (has_labels_) {
      float label = 0;
      targets_.ReadRow(example, &label);
      // The file may have been written over since its labels were checked.
      if (!IsLabel(label, outputs_)) {
        return absl::DataLossError(absl::StrCat(targets_.path().string(),
                                                " changed while in use; restore it and run again"));
      }
      batch.labels[i] = static_cast<int32_t>(label);
    } else {
      targets_.ReadRow(example, &batch.values[i * targets_.row_size()]);
    }
  }
  return absl::OkStatus();
}

void Examples::AppendSample(std::string& bytes) const {
  static constexpr int64_t kSampled = 256;
  absl::StrAppend(&bytes, size(), ";");
  for (int64_t example = 0; example < size(); example += CeilDiv(size(), kSampled)) {
    absl::StrAppend(&bytes, static_cast<uint32_t>(absl::ComputeCrc32c(inputs_.RowBytes(example))),
                    ",", static_cast<uint32_t>(absl::ComputeCrc32c(targets_.RowBytes(example))),
                    ";");
  }
}

absl::Status Examples::LoadInput(int64_t example, float* destination) const {
  thread_local std::vector<float> row;
  row.resize(inputs_.row_size());
  inputs_.ReadRow(example, row.data());
  if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) {
    return InputError("example ", example, " (counting from 0) of ", inputs_.path().string(),
                      " holds NaN or infinity; remove or repair it");
  }
  const float full_scale = inputs_.holds_bytes() ? 255 : 1;
  const size_t channels = mean_.size();
  const size_t pixels = row.size() / channels;
  for (size_t c = 0; c < channels; ++c) {
    for (size_t p = 0; p < pixels; ++p) {
      destination[p * channels + c] = (row[c * pixels + p] / full_scale - mean_[c]) / deviation_[c];
    }
  }
  return absl::OkStatus();
}

}  // namespace tally
