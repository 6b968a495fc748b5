#include <algorithm>
#include <atomic>
#include <cstdint>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/strip.h"
#include "cli/commands.h"
#include "cli/trained_model.h"
#include "cli/views/scores_view.h"
#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "common/numbers/sum_tree.h"
#include "common/protocol/schedule.h"
#include "common/storage/buckets.h"
#include "data/evaluation_set.h"
#include "data/files/bucket_copy.h"
#include "model/metrics.h"
#include "server/store/checkpoint_files.h"

namespace tally {
namespace {

using Notes = std::vector<std::string>;

// Empty if the run has no checkpoint that tells.
std::string DataDigestOf(const Path& folder) {
  const absl::StatusOr<FoundCheckpoints> found =
      CheckpointFiles(FileSystemOf(folder), folder).Find();
  return found.ok() && !found->manifests.empty() ? found->manifests.back().plan().data_digest()
                                                 : "";
}

absl::StatusOr<EvaluationSet> OpenSet(const Flags& flags, const TrainedModel& model) {
  const int64_t outputs = model.graph.outputs();
  if (!flags.file.empty()) {
    ASSIGN_OR_RETURN(const QueryFile file, QueryFileOf(flags));
    ASSIGN_OR_RETURN(const Path targets, LocalCopy(flags.targets));
    return EvaluationSet::Open(file, targets, model.job, model.preprocessing, outputs);
  }
  return EvaluationSet::OfJob(model.job, model.preprocessing, outputs,
                              DataDigestOf(model.weights.folder));
}

// The job, with every metric that suits it besides its own, but for those that cannot be had.
proto::Job WithAllMetrics(proto::Job job, const EvaluationShape& shape, Notes& notes) {
  std::vector<std::string> names = MetricsThatSuit(job, shape);
  for (const std::string& name : job.metrics()) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  job.clear_metrics();
  for (const std::string& name : names) {
    job.add_metrics(name);
    const absl::Status fits = CheckMetrics(job, shape);
    if (fits.ok()) continue;
    job.mutable_metrics()->RemoveLast();
    const std::string_view cause = absl::StripPrefix(fits.message(), "metrics: ");
    notes.push_back(absl::StrCat("left out ", name, ": ", cause.substr(0, cause.find(';'))));
  }
  return job;
}

// It slices, computes and adds as the job's workers and its server did, so that the figures are
// theirs to the bit.
absl::StatusOr<proto::EvaluationResult> Score(const TrainedModel& model, const proto::Job& job,
                                              const EvaluationSet& set, const Backend& backend) {
  const Slicing slices(set.size, job.batch().slice());
  const int64_t most_lanes = backend.is_accelerator() ? 1 : UsableCores();
  ASSIGN_OR_RETURN(
      const TrainedModel::Loaded loaded,
      model.Load(backend, {.lanes = static_cast<int>(std::min(most_lanes, slices.count())),
                           .evaluation_sizes = slices.Sizes()}));

  std::vector<absl::StatusOr<Totals>> totals(slices.count(), Totals());
  std::vector<std::string> summaries(slices.count());
  std::atomic<int64_t> next = 0;
  const auto run_lane = [&](size_t lane) {
    Batch batch;
    std::vector<float> outputs;
    for (int64_t slice = next++; slice < slices.count(); slice = next++) {
      const absl::Status read = set.load(slices.Slice(slice), batch);
      outputs.resize(batch.size * model.graph.kept_outputs());
      totals[slice] = read.ok() ? loaded.Evaluate(lane, batch, absl::MakeSpan(outputs)) : read;
      if (!totals[slice].ok()) return next.store(slices.count());
      summaries[slice] = SummarizeSlice(job, batch, outputs);
    }
  };
  std::vector<std::thread> lanes;
  lanes.reserve(loaded.compiled.engines.size());
  while (lanes.size() < loaded.compiled.engines.size()) lanes.emplace_back(run_lane, lanes.size());
  for (std::thread& lane : lanes) lane.join();
  for (const absl::StatusOr<Totals>& each : totals) RETURN_IF_ERROR(each.status());

  const Totals sum =
      SumTree::Sum({0, slices.count()}, [&](int64_t slice) { return *totals[slice]; });
  proto::EvaluationResult result;
  result.set_step(model.weights.origin.version.value());
  result.set_examples(sum.examples);
  result.set_loss(sum.loss / sum.weight);
  if (job.loss() != proto::Job::MSE)
    result.set_accuracy(sum.correct / static_cast<double>(sum.examples));
  RETURN_IF_ERROR(AddMetrics(job, model.preprocessing, summaries, result));
  return result;
}

}  // namespace

Outcome Eval(const Flags& flags) {
  ASSIGN_OR_RETURN(const TrainedModel model, TrainedModel::Open(flags));
  ASSIGN_OR_RETURN(const EvaluationSet set, OpenSet(flags, model));
  if (set.size == 0) return InputError(flags.file, " has no example to score");
  Notes notes = set.notes;
  const proto::Job job =
      WithAllMetrics(model.job, {set.size, model.graph.outputs(), set.has_labels}, notes);
  ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
  ASSIGN_OR_RETURN(const proto::EvaluationResult result, Score(model, job, set, *device.backend));
  if (std::ranges::count(job.metrics(), "auc") > 0 && !result.metrics().contains("auc"))
    notes.emplace_back("left out auc: it compares classes, and all examples are of the same one");

  for (const std::string& note : notes) std::cerr << Printable(note) + "\n";
  (flags.json ? std::cerr : std::cout) << absl::StrCat("scored ", Count(set.size, "example"),
                                                       " with ", Printable(model.Describe()), "\n");
  std::cout << (flags.json ? ScoresJson : ScoresReport)(result, model.preprocessing);
  return 0;
}

}  // namespace tally
