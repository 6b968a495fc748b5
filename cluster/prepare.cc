#include "cluster/prepare.h"

#include <utility>

#include "common/errors.h"
#include "common/host_limits.h"
#include "common/wire.h"
#include "data/dataset.h"
#include "model/graph.h"
#include "model/init.h"

namespace tally {

absl::StatusOr<PreparedJob> PrepareJob(const proto::Job& job) {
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
  std::vector<Payload> weights = InitialWeights(graph, job.seed());
  return PreparedJob{std::move(plan), std::move(graph.layout), schedule, std::move(weights)};
}

std::string DescribeJob(const PreparedJob& job) {
  const int64_t evaluated = job.plan.eval_examples();
  return absl::StrCat(Count(job.layout.Parameters(), "parameter"), "; ",
                      Grouped(job.plan.train_examples()), " training and ",
                      evaluated == 0 ? "no" : Grouped(evaluated), " evaluation examples; ",
                      Count(job.schedule.end().value(), "step"));
}

}  // namespace tally
