#include "cpu/backend.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "cpu/engine.h"
#include "cpu/isa.h"
#include "cpu/memory.h"
#include "cpu/own_convs.h"
#include "model/bands.h"
#include "model/dataflow.h"
#include "model/fusion.h"

namespace tally {

absl::Status CheckPrecisionOnCpu(proto::Precision precision) {
  if (precision != proto::BF16) return absl::OkStatus();
  return FieldError("precision", "bf16 needs a GPU, and the CPU is to compute; write ",
                    "'precision: fp32', or use --device cuda on a host with a GPU");
}

absl::StatusOr<CompiledModel> CpuBackend::Compile(const Graph& graph,
                                                  const CompileOptions& options) const {
  RETURN_IF_ERROR(CheckPrecisionOnCpu(options.precision));
  RETURN_IF_ERROR(cpu::HoldToIsa(options.cpu_isa));
  const auto fused = std::make_shared<const Graph>(Fuse(graph, {}));
  const Dataflow flow = PlanDataflow(*fused);
  const double floats_per_lane =
      std::accumulate(flow.buffer_sizes.begin(), flow.buffer_sizes.end(), 0.0) *
      static_cast<double>(options.LargestBatch());
  RETURN_IF_ERROR(
      CheckFitsInMemory(floats_per_lane * sizeof(float) * options.lanes,
                        absl::StrCat("the activations of ", Count(options.lanes, "lane")),
                        "lower 'batch.slice' or --lanes"));

  const std::vector<Band> bands = CutIntoBands(*fused, options.least_band);
  cpu::Packings packings;
  CompiledModel compiled{.description = cpu::DescribeArithmetic(), .folds = !options.rounds_sums};
  try {
    for (int lane = 0; lane < options.lanes; ++lane) {
      compiled.engines.push_back(
          std::make_unique<cpu::CpuEngine>(fused, flow, bands, options, lane, packings));
    }
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN cannot run this model: ", error.what()));
  }
  std::vector<Range> ranges(bands.size());
  std::ranges::transform(bands, ranges.begin(), &Band::floats);
  auto memory = std::make_unique<cpu::HostMemory>(graph.layout, std::move(packings),
                                                  options.rounds_sums, std::move(ranges));
  if (bands.size() > 1) compiled.banded = memory.get();
  compiled.memory = std::move(memory);
  return compiled;
}

int64_t PackedOnCpu(const Graph& graph, const CompileOptions& options) {
  int64_t floats = 0;
  for (const Graph::Value& value : graph.values) {
    if (const auto* conv = std::get_if<op::Conv>(&value.op)) {
      const cpu::OpSpec spec{.in = graph.values[value.inputs[0]].dims, .out = value.dims};
      floats += cpu::TakesWinograd(*conv, spec, options)
                    ? cpu::WinogradFloats(*conv, spec)
                    : graph.layout.RangeOf(conv->weight).size();
    } else if (const auto* linear = std::get_if<op::Linear>(&value.op)) {
      const int64_t size = graph.layout.RangeOf(linear->weight).size();
      if (size >= cpu::kUncachedWeights) floats += size;
    }
  }
  return 2 * floats;  // For forward and for backward.
}

}  // namespace tally
