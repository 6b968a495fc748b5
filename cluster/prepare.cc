#include "cluster/prepare.h"

#include <utility>

#include "common/errors.h"
#include "common/host_limits.h"
#include "common/sha256.h"
#include "common/wire.h"
#include "data/dataset.h"
#include "data/download.h"
#include "model/builder.h"
#include "model/graph.h"
#include "model/init.h"
#include "model/pretrained.h"

namespace tally {

namespace {

absl::Status LoadFirstWeights(const Graph& graph, PreparedJob& prepared) {
  const proto::Job& job = prepared.plan.job();
  ASSIGN_OR_RETURN(const Path path, Fetch(job.model().init_from()));
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  absl::StatusOr<Pretrained> loaded =
      LoadWeights(graph, file.bytes(), job.model().new_head(), job.seed());
  if (!loaded.ok()) return Prefixed(path.string(), loaded.status());
  prepared.plan.set_init_sha256(Sha256(file.bytes()));
  prepared.first_weights = std::move(loaded->weights);
  for (const std::string& note : loaded->notes) prepared.notes.push_back("init_from: " + note);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PreparedJob> PrepareJob(proto::Job job) {
  RETURN_IF_ERROR(InferInput(job));
  ASSIGN_OR_RETURN(Graph graph, BuildGraph(job));
  // Server 0 holds the whole model at the start, beside the versions of its own shard.
  const auto bytes = static_cast<double>(FloatBytes(graph.layout.size()));
  if (const absl::Status fits =
          CheckFitsInMemory(2 * bytes, "two copies of the weights", "make the model smaller");
      !fits.ok()) {
    return Blame("model.layers", fits);
  }
  ASSIGN_OR_RETURN(const Dataset data, Dataset::Open(job, graph.outputs()));

  proto::Plan plan;
  *plan.mutable_job() = job;
  *plan.mutable_layout() = graph.layout.proto();
  plan.set_train_examples(data.train_size());
  plan.set_eval_examples(data.eval_size());
  plan.set_data_fingerprint(data.Fingerprint());
  ASSIGN_OR_RETURN(const Schedule schedule, MakeSchedule(plan));
  PreparedJob prepared{std::move(plan),      graph.layout, schedule, {},
                       data.preprocessing(), data.notes()};
  if (job.model().init_from().empty()) {
    prepared.first_weights = InitialWeights(graph, job.seed());
  } else if (const absl::Status loaded = LoadFirstWeights(graph, prepared); !loaded.ok()) {
    return Blame("model.init_from", loaded);
  }
  return prepared;
}

std::vector<std::string> DescribeJob(const PreparedJob& job) {
  std::vector<std::string> lines = job.notes;
  const auto& classes = job.preprocessing.classes();
  if (!classes.empty() && job.preprocessing.columns().empty()) {
    lines.push_back(absl::StrCat(classes.size(),
                                 " classes: ", Some(std::vector(classes.begin(), classes.end()))));
  }
  const int64_t frozen = job.layout.FrozenParameters();
  const int64_t evaluated = job.plan.eval_examples();
  lines.push_back(absl::StrCat(Count(job.layout.Parameters(), "parameter"),
                               frozen == 0 ? "" : absl::StrCat(" (", Grouped(frozen), " frozen)"),
                               "; ", Grouped(job.plan.train_examples()), " training and ",
                               evaluated == 0 ? "no" : Grouped(evaluated), " evaluation examples; ",
                               Count(job.schedule.end().value(), "step")));
  for (std::string& line : lines) line = Printable(line);
  return lines;
}

}  // namespace tally
