#include "cluster/page/prometheus.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace tally {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  // A name that ends in _total is a counter's.
  template <typename Number>
  void Add(std::string_view name, const char* help, Number value, const Labels& labels = {}) {
    const std::string full_name = absl::StrCat("tally_", name);
    auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      using enum prometheus::MetricType;
      family =
          families_.insert(family, {full_name, help, name.ends_with("_total") ? Counter : Gauge});
    }
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    for (const auto& [label, text] : labels) metric.label.push_back({label, Printable(text)});
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void AddProgress(const proto::JobStatus& status, Families& all) {
  for (int state = proto::JobStatus::WAITING; state <= proto::JobStatus::State_MAX; ++state) {
    all.Add("state", "1 for the state that the job is in.", status.state() == state,
            {{"state", absl::AsciiStrToLower(proto::JobStatus::State_Name(state))}});
  }
  all.Add("step", "Steps finished. A rollback lowers it.", status.step());
  all.Add("planned_steps", "Steps in the whole job.", status.steps());
  all.Add("epoch", "The epoch in progress, from 1.", status.epoch());
  all.Add("examples", "Examples trained on.", status.examples());
  all.Add("skipped_steps", "Steps skipped for NaN or infinity.", status.skipped_steps());
  all.Add("rollbacks_total", "Returns to a checkpoint.", status.rollbacks());
  all.Add("reproducible", "0 once workers that round differently have joined.",
          status.reproducible());
  if (status.has_checkpoint()) {
    all.Add("checkpoint_step", "The step of the newest checkpoint.", status.checkpoint());
  }
  if (status.has_examples_per_second()) {
    all.Add("examples_per_second", "The job's rate.", status.examples_per_second());
  }
  if (status.has_lr()) all.Add("learning_rate", "That of the first group of tensors.", status.lr());
  if (status.has_gradient_norm())
    all.Add("gradient_norm", "The latest that was measured.", status.gradient_norm());
  if (status.has_seconds_left()) all.Add("remaining_seconds", "Time left.", status.seconds_left());
  if (!status.has_step_time()) return;
  const proto::StepTime& time = status.step_time();
  for (const auto& [phase, seconds] : {std::pair("data", time.data()),
                                       {"compute", time.compute()},
                                       {"push", time.push()},
                                       {"wait", time.wait()},
                                       {"apply", time.apply()}}) {
    all.Add("step_phase_seconds", "The mean time of each phase of a step.", seconds,
            {{"phase", phase}});
  }
}

// `Model` is the job, or a variant of a sweep.
template <typename Model>
void AddScores(const Model& model, const Labels& labels, Families& all) {
  if (model.has_train_loss()) {
    all.Add("train_loss", "The mean loss of the epoch so far.", model.train_loss(), labels);
  }
  if (model.has_eval()) all.Add("eval_loss", "The evaluation's loss.", model.eval().loss(), labels);
  if (model.eval().has_accuracy()) {
    all.Add("eval_accuracy_ratio", "The evaluation's accuracy.", model.eval().accuracy(), labels);
  }
}

void AddProgramMetrics(const proto::JobStatus& status, Families& all) {
  for (const auto& [split, metrics] : {std::pair("train", &status.train_metrics()),
                                       {"eval", &status.eval().metrics()},
                                       {"logged", &status.logged()}}) {
    for (const auto& [name, value] : *metrics) {
      all.Add("program_metric", "An attached program's own figures.", value,
              {{"split", split}, {"name", name}});
    }
  }
}

void AddDaemons(const proto::JobStatus& status, Families& all) {
  for (const proto::WorkerStatus& worker : status.workers()) {
    const Labels labels = {{"worker", absl::StrCat(worker.id())}, {"name", worker.name()}};
    all.Add("worker_connected", "1 while server 0 has a link to it.", worker.connected(), labels);
    all.Add("worker_lanes", "Slices that it computes at once.", worker.lanes(), labels);
    all.Add("worker_slices_total", "Slices of its that went into a step.", worker.slices(), labels);
    all.Add("worker_silence_seconds", "Time since it was heard from.", worker.last_heard_seconds(),
            labels);
    if (worker.has_examples_per_second()) {
      all.Add("worker_examples_per_second", "Its rate while its lanes run.",
              worker.examples_per_second(), labels);
    }
  }
  for (const proto::ServerStatus& server : status.servers()) {
    const Labels labels = {{"shard", absl::StrCat(server.shard())}};
    all.Add("server_connected", "1 while server 0 has a link to it.", server.connected(), labels);
    all.Add("server_step", "Steps that all its chunks have taken.", server.version(), labels);
    all.Add("server_weights_bytes", "The size of its shard.", server.bytes(), labels);
    all.Add("server_peak_memory_bytes", "The most that it has held.", server.memory(), labels);
  }
}

void AddEmbeddings(const proto::JobStatus& status, Families& all) {
  for (const proto::EmbeddingStatus& table : status.embeddings()) {
    const Labels labels = {{"table", table.name()}};
    all.Add("embedding_rows", "Rows that the servers hold of it.", table.rows(), labels);
    all.Add("embedding_bytes", "The memory that it takes on all servers.", table.bytes(), labels);
    all.Add("embedding_touched_rows", "Rows that the latest step has changed.",
            table.touched_rows(), labels);
  }
}

}  // namespace

std::string PrometheusText(const proto::JobStatus& status) {
  Families all;
  AddProgress(status, all);
  if (status.variants().empty()) AddScores(status, {}, all);
  for (const proto::VariantStatus& variant : status.variants()) {
    AddScores(variant, {{"variant", variant.name()}}, all);
  }
  AddProgramMetrics(status, all);
  AddEmbeddings(status, all);
  AddDaemons(status, all);
  return all.Text();
}

}  // namespace tally
