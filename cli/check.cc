#include <algorithm>
#include <bit>
#include <cstdint>
#include <iostream>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/views/columns.h"
#include "cluster/launch/prepare.h"
#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "common/protocol/plan.h"
#include "cpu/backend.h"
#include "job/job_file.h"
#include "model/builder.h"
#include "server/optimizer/optimizer_settings.h"
#include "server/optimizer/row_rule.h"
#include "server/shard/memory_cap.h"
#include "worker/workload.h"

namespace tally {
namespace {

// The program, its libraries and its connections.
constexpr int64_t kOverhead = int64_t{64} << 20;

std::string LayerTable(const Graph& graph) {
  std::vector<std::vector<std::string>> rows = {{"layer", "kind", "output", "parameters", ""}};
  int64_t parameters = 0;
  int64_t frozen = 0;
  std::set<int> counted;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const GraphNode& node = graph.nodes[i];
    if (node.Is("loss") || (node.has_shapes() && node.tensors.empty())) continue;
    for (const auto& [role, index] : node.tensors) {
      const proto::Tensor& tensor = graph.layout.tensor(index);
      if (tensor.role() != proto::Tensor::PARAMETER || !counted.insert(index).second) continue;
      parameters += Elements(tensor.shape());
      frozen += tensor.frozen() ? Elements(tensor.shape()) : 0;
    }
    const std::string& module = node.message.module();
    const bool goes_on = !node.out.empty() && !module.empty() && !node.has_shapes() &&
                         graph.nodes[i + 1].message.module() == module;
    if (goes_on) continue;
    rows.push_back({module, node.message.kind(),
                    ShapeText(node.out.empty() ? Shape{graph.positions(), graph.outputs()}
                                               : node.out[0].shape),
                    parameters == 0 ? "" : Grouped(parameters),
                    frozen == 0 ? "" : (frozen < parameters ? "partly frozen" : "frozen")});
    parameters = frozen = 0;
  }
  return Columns(rows);
}

// Nobody knows yet how many rows there will be.
std::string RowSizes(const Plan& plan) {
  constexpr int64_t kKeyAndIndex = 27;
  const OptimizerSettings settings = OptimizerSettings::Of(plan).value();
  std::vector<std::vector<std::string>> rows = {{"embedding table", "bytes for each row, at most"}};
  for (const EmbeddingTable& table : plan.layout.embeddings()) {
    const int64_t state =
        RowRule::StateFloats(settings.OptionsOf(table.proto().group()), table.features())
            .value_or(0);
    rows.push_back(
        {Printable(table.name()), Grouped(FloatBytes(table.features() + state) + kKeyAndIndex)});
  }
  return Columns(rows);
}

// A sweep's variants share the room for activations.
struct WorkerMemory {
  void Add(const proto::Job& job, const Graph& graph, const Slicing& step, int64_t lanes);
  int64_t bytes() const { return most_activations + FloatBytes(vectors) + kOverhead; }

  int64_t most_activations = 0;  // Bytes.
  int64_t vectors = 0;           // Floats.
};

void WorkerMemory::Add(const proto::Job& job, const Graph& graph, const Slicing& step,
                       int64_t lanes) {
  const CompileOptions options{.training_sizes = {step.Slice(0).size()},
                               .precision = job.precision(),
                               .conv_algorithm = job.conv_algorithm(),
                               .recompute = job.recompute()};
  // Two versions, the chunks that are on their way, and the kernels' own formats.
  const int64_t weights = 3 * graph.layout.size() + PackedOnCpu(graph, options);
  const int64_t gradients =
      std::min<int64_t>(step.count(), lanes + std::bit_width<uint64_t>(step.count() - 1));
  most_activations = std::max(most_activations, lanes * ActivationBytesOnCpu(graph, options));
  vectors += weights + gradients * graph.layout.size();
}

}  // namespace

Outcome Check(const Flags& flags) {
  ASSIGN_OR_RETURN(const JobFile file, JobFile::Load(flags.job, flags.assignments));
  const int servers = std::max(flags.servers, 1);
  const absl::StatusOr<PreparedJob> prepared = PrepareJob(file.job(), servers);
  if (!prepared.ok()) return file.Locate(prepared.status());
  const proto::Job& job = prepared->plan.job();
  const int lanes = Capacity{UsableCores(), flags.device.lanes}.LanesFor(job);
  WorkerMemory worker;
  std::string last_table;
  for (const Plan::Part& part : prepared->plan.parts) {
    ASSIGN_OR_RETURN(const Graph graph, BuildGraph(part.job));
    worker.Add(part.job, graph, prepared->plan.schedule.full_step(), lanes);
    const std::string table = LayerTable(graph).substr(1);
    if (std::exchange(last_table, table) != table) std::cout << table << "\n";
  }
  for (const proto::Variant& variant : prepared->plan.message.variants()) {
    std::cout << "variant " << variant.name() << ": " << Printable(variant.settings()) << "\n";
  }
  for (const std::string& line : DescribeJob(*prepared)) std::cout << line << "\n";

  const int64_t server =
      kOverhead + ServerMemoryCap(prepared->plan, 0, servers, flags.spare_mib << 20);
  std::cout << "\na CPU worker with " << Count(lanes, "lane") << " needs about "
            << Bytes(worker.bytes()) << " of memory\n"
            << (servers == 1 ? "a lone server" : absl::StrCat("each of ", servers, " servers"))
            << " needs at most " << Bytes(server) << "\n"
            << (prepared->plan.layout.has_embeddings() ? RowSizes(prepared->plan) : "");
  return 0;
}

}  // namespace tally
