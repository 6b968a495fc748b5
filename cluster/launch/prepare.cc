#include "cluster/launch/prepare.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <set>
#include <utility>

#include "cluster/launch/first_weights.h"
#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "common/protocol/plan.h"
#include "common/protocol/wire.h"
#include "data/dataset.h"
#include "job/attached_plan.h"
#include "job/data_rules.h"
#include "job/sweep.h"
#include "model/builder.h"
#include "model/graph.h"
#include "model/metrics.h"

namespace tally {

namespace {

// With its variants, and with the input that a table has.
absl::StatusOr<proto::Plan> BeginPlan(proto::Job job) {
  proto::Plan plan;
  if (job.has_sweep()) {
    ASSIGN_OR_RETURN(std::vector<proto::Variant> variants, ResolveSweep(job));
    RETURN_IF_ERROR(InferInput(*variants[0].mutable_job()));
    for (proto::Variant& variant : variants) {
      *variant.mutable_job()->mutable_model()->mutable_input() = variants[0].job().model().input();
      *plan.add_variants() = variant;
    }
  } else {
    RETURN_IF_ERROR(InferInput(job));
  }
  *plan.mutable_job() = std::move(job);
  return plan;
}

std::string NameOf(const proto::Plan& plan, int part) {
  return plan.variants().empty() ? "" : plan.variants(part).name();
}

absl::StatusOr<Layout> JoinLayouts(absl::Span<const Graph> graphs, int servers) {
  proto::Layout tensors;
  *tensors.mutable_embeddings() = graphs[0].layout.proto().embeddings();  // A sweep has none.
  for (int part = 0; part < std::ssize(graphs); ++part) {
    for (const proto::Tensor& tensor : graphs[part].layout.proto().tensors()) {
      (*tensors.add_tensors() = tensor).set_part(part);
    }
  }
  ASSIGN_OR_RETURN(Layout layout, Layout::Pack(std::move(tensors)));
  const auto bytes =
      static_cast<double>(FloatBytes(layout.SizeOfChunks(layout.ChunksOf(0, servers))));
  const absl::Status fits = CheckFitsInMemory(
      2 * bytes,
      servers == 1 ? "two copies of the weights" : "two copies of a server's share of the weights",
      graphs.size() == 1 ? "make the model smaller" : "sweep fewer variants at a time");
  if (!fits.ok()) return Blame(graphs.size() == 1 ? "model.layers" : "sweep", fits);
  return layout;
}

// Every variant must fit the data, and read the same batches from it.
absl::StatusOr<Dataset> OpenData(const proto::Plan& plan, absl::Span<const Graph> graphs) {
  const std::vector<const proto::Job*> jobs = JobsOf(plan);
  ASSIGN_OR_RETURN(Dataset data, Dataset::Open(*jobs[0], graphs[0].outputs()));
  std::set checked = {std::pair(jobs[0]->loss(), graphs[0].outputs())};
  for (int part = 1; part < std::ssize(jobs); ++part) {
    if (!checked.emplace(jobs[part]->loss(), graphs[part].outputs()).second) continue;
    const absl::StatusOr<Dataset> own = Dataset::Open(*jobs[part], graphs[part].outputs());
    if (!own.ok()) return InVariant(NameOf(plan, part), own.status());
    if (MixesExamples(jobs[0]->data()) && graphs[part].outputs() != graphs[0].outputs()) {
      return FieldError("sweep", "variants share their mixed targets, but ", NameOf(plan, 0),
                        " and ", NameOf(plan, part),
                        " differ in their number of outputs; sweep them apart");
    }
    if (own->preprocessing().SerializeAsString() != data.preprocessing().SerializeAsString()) {
      return FieldError("sweep", "variants share their batches, but ", NameOf(plan, 0), " and ",
                        NameOf(plan, part), " read the targets differently; sweep them apart");
    }
  }
  return data;
}

}  // namespace

absl::StatusOr<PreparedJob> PrepareJob(proto::Job job, int servers) {
  ASSIGN_OR_RETURN(proto::Plan plan, BeginPlan(std::move(job)));
  std::vector<Graph> graphs;
  for (const proto::Job* each : JobsOf(plan)) {
    absl::StatusOr<Graph> graph = BuildGraph(*each);
    if (!graph.ok())
      return InVariant(NameOf(plan, static_cast<int>(graphs.size())), graph.status());
    graphs.push_back(*std::move(graph));
  }
  ASSIGN_OR_RETURN(const Layout layout, JoinLayouts(graphs, servers));
  ASSIGN_OR_RETURN(const Dataset data, OpenData(plan, graphs));
  *plan.mutable_layout() = layout.proto();
  plan.set_train_examples(data.train_size());
  plan.set_eval_examples(data.eval_size());
  plan.set_data_fingerprint(data.Fingerprint());
  plan.set_data_digest(data.Digest());

  const auto weights = std::make_shared<FirstWeightsSource>();
  const std::vector<const proto::Job*> jobs = JobsOf(plan);
  for (int part = 0; part < std::ssize(graphs); ++part) {
    const auto load = [&](Range range, Batch& batch) { return data.LoadEvaluation(range, batch); };
    absl::Status suits = CheckMetrics(
        *jobs[part], {data.eval_size(), graphs[part].outputs(), data.preprocessing().has_labels()});
    if (suits.ok()) suits = CheckAucIsDefined(*jobs[part], data.eval_size(), load);
    if (!suits.ok()) return InVariant(NameOf(plan, part), suits);
    const absl::StatusOr<std::string> hash = weights->Add(*jobs[part], std::move(graphs[part]));
    const char* field = jobs[part]->model().init_from().empty() ? "model.file" : "model.init_from";
    if (!hash.ok()) return InVariant(NameOf(plan, part), Blame(field, hash.status()));
    plan.variants().empty() ? plan.set_init_sha256(*hash)
                            : plan.mutable_variants(part)->set_init_sha256(*hash);
  }
  std::vector<std::string> notes = data.notes();
  notes.insert(notes.end(), weights->notes().begin(), weights->notes().end());
  ASSIGN_OR_RETURN(Plan resolved, Plan::Resolve(std::move(plan)));
  return PreparedJob{std::move(resolved), [weights](ChunkId chunk) { return weights->Make(chunk); },
                     data.preprocessing(), std::move(notes)};
}

absl::StatusOr<PreparedJob> PrepareFromPlan(proto::Plan plan, std::vector<Payload> first_weights) {
  ASSIGN_OR_RETURN(Plan resolved, Plan::Resolve(std::move(plan)));
  PreparedJob job{std::move(resolved)};
  if (first_weights.empty()) return job;
  job.first_weights = [chunks = std::make_shared<std::vector<Payload>>(std::move(first_weights))](
                          ChunkId chunk) { return (*chunks)[chunk.value()]; };
  return job;
}

std::vector<std::string> DescribeJob(const PreparedJob& job) {
  std::vector<std::string> lines = job.notes;
  const auto& classes = job.preprocessing.classes();
  if (!classes.empty() && job.plan.job().data().train().table().empty()) {
    lines.push_back(absl::StrCat(classes.size(),
                                 " classes: ", Some(std::vector(classes.begin(), classes.end()))));
  }
  const int64_t frozen = job.plan.layout.FrozenParameters();
  const int64_t tables = std::ssize(job.plan.layout.embeddings());
  const int64_t trained = job.plan.message.train_examples();
  const int64_t evaluated = job.plan.message.eval_examples();
  lines.push_back(absl::StrCat(
      job.plan.has_variants ? Count(job.plan.num_parts(), "variant") + " with, in all, " : "",
      Count(job.plan.layout.Parameters(), "parameter"),
      frozen == 0 ? "" : absl::StrCat(" (", Grouped(frozen), " frozen)"),
      tables == 0 ? "" : " and " + Count(tables, "embedding table"), "; ",
      trained == kEndlessExamples ? "a stream of" : Grouped(trained), " training and ",
      evaluated == 0 ? "no" : Grouped(evaluated), " evaluation examples; ",
      Count(job.plan.schedule.end().value(), "step")));
  for (std::string& line : lines) line = Printable(line);
  return lines;
}

}  // namespace tally
