#include "cli/trained_model.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "data/files/bucket_copy.h"
#include "data/table/encoder.h"
#include "job/data_rules.h"
#include "job/job_file.h"
#include "job/sweep.h"
#include "model/builder.h"
#include "model/pretrained.h"
#include "server/store/run_folder.h"
#include "server/store/stored_run.h"

namespace tally {
namespace {

// Until a sweep is done, its variants have no job files of their own.
absl::StatusOr<proto::Job> JobOfVariant(proto::Job sweep, const std::string& name,
                                        const proto::Preprocessing& preprocessing) {
  ASSIGN_OR_RETURN(const std::vector<proto::Variant> variants, ResolveSweep(sweep));
  std::vector<std::string> names;
  names.reserve(variants.size());
  for (const proto::Variant& variant : variants) names.push_back(variant.name());
  ASSIGN_OR_RETURN(const int place, FindVariant(name, names));
  proto::Job job = variants[place].job();
  int64_t width = 0;
  for (const proto::Column& column : preprocessing.columns()) width += InputsOf(column);
  if (job.model().input().empty() && width > 0) job.mutable_model()->add_input(width);
  return job;
}

}  // namespace

absl::StatusOr<TrainedModel> TrainedModel::Open(const Flags& flags) {
  if (absl::IsInvalidArgument(RunFolder::ReadOutcome(flags.target).status()))
    return InputError(flags.target, " holds no model; give the --out of a job");
  ASSIGN_OR_RETURN(MappedWeights weights, MapWeights(flags));
  ASSIGN_OR_RETURN(const JobFile file, ReadStoredJob(weights.folder));
  ASSIGN_OR_RETURN(proto::Preprocessing preprocessing, ReadStoredPreprocessing(weights.folder));
  proto::Job job = file.job();
  if (!job.data().train().table().empty() && !IsOfATable(preprocessing)) {
    return InputError(weights.folder.string(), " has lost its ", RunStore::kPreprocessing,
                      "; restore it");
  }
  if (job.has_sweep()) {
    ASSIGN_OR_RETURN(job, JobOfVariant(file.job(), weights.origin.variant, preprocessing));
  }
  if (InputShapeOf(job).empty()) return InputError("the run's job has lost its 'model.input'");
  ASSIGN_OR_RETURN(Graph graph, BuildGraph(job));
  return TrainedModel{std::move(job), std::move(preprocessing), std::move(graph),
                      std::move(weights)};
}

absl::StatusOr<TrainedModel::Loaded> TrainedModel::Load(const Backend& backend,
                                                        CompileOptions options) const {
  absl::StatusOr<std::vector<Payload>> chunks = LoadWeights(graph, weights.file.bytes());
  absl::StatusOr<StoredEmbeddings> embeddings =
      chunks.ok() ? StoredEmbeddings::Open(graph.layout, weights.file.bytes()) : chunks.status();
  if (!embeddings.ok()) {
    const bool is_stored = weights.origin.source == WeightsOrigin::Source::kModel;
    return Prefixed(is_stored ? weights.file.path().string() : Describe(), embeddings.status());
  }
  weights.file.Evict();
  options.tf32 = job.tf32();
  options.precision = job.precision();
  options.conv_algorithm = job.conv_algorithm();
  Loaded loaded{.embeddings = *std::move(embeddings)};
  ASSIGN_OR_RETURN(loaded.compiled, backend.Compile(graph, options));
  ASSIGN_OR_RETURN(loaded.weights, loaded.compiled.memory->Load(*std::move(chunks)));
  return loaded;
}

absl::StatusOr<Totals> TrainedModel::Loaded::Evaluate(size_t lane, const Batch& batch,
                                                      absl::Span<float> outputs) const {
  Batch pooled;
  if (!batch.ids.empty()) embeddings.Pool(batch, pooled);
  return compiled.engines[lane]->Evaluate(batch.ids.empty() ? batch : pooled, *weights, outputs);
}

std::string TrainedModel::Describe() const {
  using Source = WeightsOrigin::Source;
  const WeightsOrigin& origin = weights.origin;
  return absl::StrCat(origin.Describe(), origin.variant.empty() ? "" : " of variant ",
                      origin.variant,
                      origin.source == Source::kRunningJob   ? ", from the running job"
                      : origin.source == Source::kCheckpoint ? ", from the newest checkpoint"
                                                             : "");
}

absl::StatusOr<QueryFile> QueryFileOf(const Flags& flags) {
  QueryFile file{.array = flags.array};
  ASSIGN_OR_RETURN(file.path, LocalCopy(flags.file));
  if (!flags.decimal.empty())
    file.table.set_decimal(flags.decimal == "comma" ? proto::Data::COMMA : proto::Data::POINT);
  if (flags.header) file.table.set_header(*flags.header);
  file.table.set_encoding(flags.encoding);
  file.table.set_sheet(flags.sheet);
  return file;
}

}  // namespace tally
