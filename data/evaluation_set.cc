#include "data/evaluation_set.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "data/array_file.h"
#include "data/array_formats.h"
#include "data/catalog.h"
#include "data/dataset.h"
#include "data/examples.h"
#include "data/files/cache.h"
#include "data/image/image_file.h"
#include "data/image_folder.h"
#include "data/sources.h"
#include "data/table/examples.h"
#include "data/table/table.h"
#include "data/tokens/token_file.h"
#include "job/data_rules.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

absl::StatusOr<Source> OpenTable(const QueryFile& file, proto::Job job,
                                 const proto::Preprocessing& preprocessing) {
  *job.mutable_data()->mutable_eval() = file.table;
  absl::StatusOr<Source> source = OpenEvaluationTable(file.path, job, preprocessing);
  for (const proto::Column* target : TargetsOf(preprocessing)) {
    if (absl::StrContains(source.status().message(), "no column " + Quoted(target->name()))) {
      return InputError(source.status().message(),
                        "\nthat column is the target; without it, use 'tally predict'");
    }
  }
  return source;
}

// Classes without names go by their numbers.
absl::StatusOr<Source> OpenImages(const Path& folder, const proto::Job& job,
                                  const proto::Preprocessing& preprocessing, int64_t outputs) {
  ASSIGN_OR_RETURN(const Shape shape, ImageShapeOf(job));
  std::vector<std::string> classes(preprocessing.classes().begin(), preprocessing.classes().end());
  if (classes.empty()) {
    if (job.loss() == proto::Job::MSE ||
        (outputs > 1 && !preprocessing.has_labels() && job.loss() != proto::Job::CROSS_ENTROPY)) {
      return InputError(
          "a folder gives each image a class, but the model does not predict one; "
          "save the inputs and the targets as NPY");
    }
    for (int64_t i = 0; i < std::max<int64_t>(outputs, 2); ++i) classes.push_back(absl::StrCat(i));
  }
  return OpenImageFolder(folder, shape, std::move(classes));
}

// Arrays that are not named have the names that the job gave its own.
absl::StatusOr<Source> OpenArchive(const QueryFile& file, std::string targets,
                                   const proto::Job& job) {
  const proto::Data::Split& own =
      job.data().eval().npz().empty() ? job.data().train() : job.data().eval();
  std::string inputs = file.array;
  if (inputs.empty() && targets.empty() && !own.npz().empty()) {
    inputs = own.inputs();
    targets = own.targets();
  }
  if (targets.empty())
    return InputError("name the arrays of ", file.path.string(), ", as in --array x --targets y");
  ASSIGN_OR_RETURN(Array x, OpenInArchive(file.path, inputs));
  absl::StatusOr<Array> y = OpenInArchive(file.path, targets);
  if (!y.ok() && Exists(targets)) y = OpenArrayFile(targets);
  RETURN_IF_ERROR(y.status());
  const std::string note =
      absl::StrCat("the inputs are ", x.path().string(), ", and the targets ", y->path().string());
  return Source{.inputs = std::move(x), .targets = *std::move(y), .notes = {note}};
}

absl::StatusOr<Source> OpenArrays(const QueryFile& file, const std::string& targets,
                                  const proto::Job& job) {
  ASSIGN_OR_RETURN(const MappedFile mapped, MapUnpacked(file.path));
  if (IsImageFile(mapped.bytes())) {
    return InputError(
        "one image has no class; give a folder that is sorted as in cats/1.jpg and "
        "dogs/2.png, or use 'tally predict'");
  }
  const auto is_archive = [&](const ArrayFormat& format) {
    return format.is_archive && format.recognizes(file.path, mapped.bytes());
  };
  if (std::ranges::any_of(kArrayFormats, is_archive)) return OpenArchive(file, targets, job);
  ASSIGN_OR_RETURN(Array x, OpenArrayFile(file.path));
  if (targets.empty()) {
    return InputError(file.path.string(),
                      " holds only inputs; add --targets FILE, or use 'tally predict'");
  }
  ASSIGN_OR_RETURN(Array y, OpenArrayFile(targets));
  return Source{std::move(x), std::move(y)};
}

absl::StatusOr<Source> OpenAny(const QueryFile& file, const std::string& targets,
                               const proto::Job& job, const proto::Preprocessing& preprocessing,
                               int64_t outputs) {
  if (IsLanguageModel(job.model())) {
    if (!targets.empty()) return InputError("a token's target is the next one; remove --targets");
    ASSIGN_OR_RETURN(const Tokens tokens,
                     OpenTextOrTokens(file.path, file.array, ReadsText(job.data())));
    return CutIntoExamples(tokens, job.model().preset().context(), outputs);
  }
  const bool is_table = IsOfATable(preprocessing);
  if (!is_table && !IsFolder(file.path)) return OpenArrays(file, targets, job);
  if (!targets.empty()) {
    return InputError("--targets is for arrays; ",
                      is_table ? "a table has them in the column that training's had"
                               : "an image's class is the name of its folder");
  }
  return is_table ? OpenTable(file, job, preprocessing)
                  : OpenImages(file.path, job, preprocessing, outputs);
}

absl::StatusOr<EvaluationSet> SetOf(const Source& source, const SplitFields& fields,
                                    const proto::Job& job,
                                    const proto::Preprocessing& preprocessing, int64_t outputs) {
  ASSIGN_OR_RETURN(const Examples examples, Examples::Open(source, fields, job, outputs));
  const auto load = [examples](Range range, Batch& batch) {
    return examples.Load(range, [](int64_t position) { return position; }, std::nullopt, batch);
  };
  EvaluationSet set{examples.size(), examples.has_labels(), load, source.notes};
  NoteOtherScale(source.scales_bytes(), preprocessing, set.notes);
  return set;
}

absl::StatusOr<EvaluationSet> HeldOut(const proto::Job& job,
                                      const proto::Preprocessing& preprocessing, int64_t outputs,
                                      const std::string& data_digest) {
  ASSIGN_OR_RETURN(const Dataset data, Dataset::Open(job, outputs));
  const auto bytes = [](const proto::Column& column) { return column.SerializeAsString(); };
  const bool is_same = data_digest.empty()
                           ? std::ranges::equal(data.preprocessing().columns(),
                                                preprocessing.columns(), {}, bytes, bytes)
                           : data.Digest() == data_digest;
  if (!is_same) {
    return InputError(data.FileThatDiffers(data_digest).string(),
                      " has changed since the run, so its held-out examples are lost; restore it, "
                      "or give DATA");
  }
  return EvaluationSet{
      data.eval_size(), data.preprocessing().has_labels(),
      [data](Range range, Batch& batch) { return data.LoadEvaluation(range, batch); }};
}

}  // namespace

absl::StatusOr<EvaluationSet> EvaluationSet::Open(const QueryFile& file, const std::string& targets,
                                                  const proto::Job& job,
                                                  const proto::Preprocessing& preprocessing,
                                                  int64_t outputs) {
  ASSIGN_OR_RETURN(const Source source, OpenAny(file, targets, job, preprocessing, outputs));
  return SetOf(source, {"DATA", targets.empty() ? "DATA" : "--targets"}, job, preprocessing,
               outputs);
}

absl::StatusOr<EvaluationSet> EvaluationSet::OfJob(const proto::Job& job,
                                                   const proto::Preprocessing& preprocessing,
                                                   int64_t outputs,
                                                   const std::string& data_digest) {
  if (!HasEvaluation(job.data()))
    return InputError("the job has no evaluation data; give some, as in 'tally eval DIR DATA'");
  if (job.data().eval().has_fraction()) return HeldOut(job, preprocessing, outputs, data_digest);
  ASSIGN_OR_RETURN(const proto::Data data,
                   job.data().dataset().empty() ? job.data() : FindDataset(job.data().dataset()));
  ASSIGN_OR_RETURN(const Source source, OpenSource(data.eval(), job, &preprocessing));
  return SetOf(source, FieldsOf(job, "eval"), job, preprocessing, outputs);
}

}  // namespace tally
