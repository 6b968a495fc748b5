#include "cpu/backend.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "cpu/conv/methods.h"
#include "cpu/engine.h"
#include "cpu/memory.h"
#include "cpu/vectors/isa.h"
#include "model/bands.h"
#include "model/dataflow.h"
#include "model/fusion.h"

namespace tally {

absl::StatusOr<CompiledModel> CpuBackend::Compile(const Graph& graph,
                                                  const CompileOptions& options) const {
  if (options.cpu_isa == proto::Job::AVX2) cpu::LimitIsa(cpu::Isa::kAvx2);
  if (options.cpu_isa == proto::Job::AVX512) cpu::LimitIsa(cpu::Isa::kAvx512);
  const auto fused = std::make_shared<const Graph>(Fuse(graph, {.additions = true}));
  const Dataflow flow = PlanDataflow(*fused, /*norms_in_place=*/true);
  const double floats_per_lane =
      std::accumulate(flow.buffer_sizes.begin(), flow.buffer_sizes.end(), 0.0) *
      static_cast<double>(options.LargestBatch());
  RETURN_IF_ERROR(
      CheckFitsInMemory(floats_per_lane * sizeof(float) * options.lanes,
                        absl::StrCat("the activations of ", Count(options.lanes, "lane")),
                        "lower 'batch.slice' or --lanes"));

  const std::vector<Band> bands = CutIntoBands(*fused, options.least_band);
  cpu::Packings packings;
  CompiledModel compiled{.description = absl::StrCat("cpu, arithmetic ", kArithmeticVersion, ", ",
                                                     cpu::NameOf(cpu::CurrentIsa())),
                         .arithmetic_version = kArithmeticVersion,
                         .folds = !options.rounds_sums};
  for (int lane = 0; lane < options.lanes; ++lane) {
    compiled.engines.push_back(
        std::make_unique<cpu::CpuEngine>(fused, flow, bands, options, lane, packings, team_));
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
  const cpu::Factors factors = cpu::FactorsOf(options);
  const auto direct = [&](int weight) {
    return cpu::StepsFor(graph.layout.RangeOf(weight).size(), factors);
  };
  int64_t floats = 0;
  for (const Graph::Value& value : graph.values) {
    if (const auto* conv = std::get_if<op::Conv>(&value.op)) {
      const cpu::OpSpec spec{.in = graph.values[value.inputs[0]].dims, .out = value.dims};
      floats += cpu::TakesWinograd(*conv, spec, options) ? cpu::WinogradFloats(*conv, spec)
                                                         : direct(conv->weight);
    } else if (const auto* linear = std::get_if<op::Linear>(&value.op)) {
      floats += direct(linear->weight);
    }
  }
  return 2 * floats;  // For forward and for backward.
}

}  // namespace tally
