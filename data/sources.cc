#include "data/sources.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "data/array_file.h"
#include "data/cifar.h"
#include "data/files/download.h"
#include "data/image_folder.h"
#include "data/table/examples.h"
#include "data/tokens/token_file.h"

namespace tally {
namespace {

using Split = proto::Data::Split;

absl::StatusOr<Array> OpenArray(const Split& split, const std::string& name) {
  ASSIGN_OR_RETURN(const Path path, Fetch(split.npz().empty() ? name : split.npz()));
  return split.npz().empty() ? OpenArrayFile(path) : OpenInArchive(path, name);
}

absl::StatusOr<Source> OpenBatches(const Split& split, bool training) {
  const bool has_ten = !split.cifar10().empty();
  std::vector<Path> paths;
  for (const std::string& batch : has_ten ? split.cifar10() : split.cifar100()) {
    ASSIGN_OR_RETURN(paths.emplace_back(), Fetch(batch));
  }
  return OpenCifar(paths, has_ten ? 10 : 100, training);
}

absl::StatusOr<Source> OpenConverted(const Split& split, const proto::Job& job,
                                     const proto::Preprocessing* preprocessing) {
  if (!split.text().empty() || !split.tokens().empty()) {
    ASSIGN_OR_RETURN(const Path path, Fetch(split.text() + split.tokens()));
    ASSIGN_OR_RETURN(const Tokens tokens,
                     split.text().empty() ? OpenTokenArray(path) : OpenText(path));
    const proto::Model::Preset& preset = job.model().preset();
    return CutIntoExamples(tokens, preset.context(), preset.vocabulary());
  }
  if (!split.table().empty()) {
    ASSIGN_OR_RETURN(const Path path, Fetch(split.table()));
    return preprocessing == nullptr ? OpenTrainingTable(path, job)
                                    : OpenEvaluationTable(path, job, *preprocessing);
  }
  if (!split.images().empty()) {
    const Shape shape(job.model().input().begin(), job.model().input().end());
    ASSIGN_OR_RETURN(const Path folder, Fetch(split.images()));
    if (preprocessing == nullptr) return OpenImageFolder(folder, shape);
    if (preprocessing->classes().empty()) {
      return InputError(
          "the training data has no names for its classes; give both splits in one form");
    }
    return OpenImageFolder(folder, shape,
                           {preprocessing->classes().begin(), preprocessing->classes().end()});
  }
  return OpenBatches(split, /*training=*/preprocessing == nullptr);
}

std::string_view KeyOf(const Split& split, std::string_view of_arrays) {
  if (!split.table().empty()) return "table";
  if (!split.images().empty()) return "images";
  if (!split.cifar10().empty()) return "cifar10";
  if (!split.cifar100().empty()) return "cifar100";
  if (!split.text().empty()) return "text";
  if (!split.tokens().empty()) return "tokens";
  return of_arrays;
}

}  // namespace

SplitFields FieldsOf(const proto::Job& job, std::string_view name) {
  if (!job.data().dataset().empty()) return {"data.dataset", "data.dataset"};
  const Split& split = name == "train" ? job.data().train() : job.data().eval();
  return {absl::StrCat("data.", name, ".", KeyOf(split, "inputs")),
          absl::StrCat("data.", name, ".", KeyOf(split, "targets"))};
}

absl::StatusOr<Source> OpenSource(const Split& split, const proto::Job& job,
                                  const proto::Preprocessing* preprocessing) {
  const SplitFields fields = FieldsOf(job, preprocessing == nullptr ? "train" : "eval");
  if (split.inputs().empty()) {
    absl::StatusOr<Source> source = OpenConverted(split, job, preprocessing);
    if (!source.ok()) return Blame(fields.inputs, source.status());
    return source;
  }
  absl::StatusOr<Array> inputs = OpenArray(split, split.inputs());
  if (!inputs.ok()) return Blame(fields.inputs, inputs.status());
  absl::StatusOr<Array> targets = OpenArray(split, split.targets());
  if (!targets.ok()) return Blame(fields.targets, targets.status());
  return Source{*std::move(inputs), *std::move(targets)};
}

}  // namespace tally
