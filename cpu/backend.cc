#include "cpu/backend.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "cpu/conv/methods.h"
#include "cpu/engine.h"
#include "cpu/memory.h"
#include "cpu/ops/families.h"
#include "cpu/vectors/isa.h"
#include "model/passes/plan.h"

namespace tally {
namespace {

GraphPlan::Target TargetOfCpu() {
  return {[](const GraphNode& node) { return cpu::KernelOf(node).adds_to_dx; },
          [](const Graph& /*graph*/, const Program::Array& /*array*/) { return sizeof(float); }};
}

}  // namespace

absl::StatusOr<CompiledModel> CpuBackend::Compile(const Graph& graph,
                                                  const CompileOptions& options) const {
  if (options.cpu_isa == proto::Job::AVX2) cpu::LimitIsa(cpu::Isa::kAvx2);
  if (options.cpu_isa == proto::Job::AVX512) cpu::LimitIsa(cpu::Isa::kAvx512);
  const auto plan = std::make_shared<const GraphPlan>(graph, options, TargetOfCpu());
  RETURN_IF_ERROR(CheckFitsInMemory(
      static_cast<double>(plan->bytes()) * static_cast<double>(options.LargestBatch()) *
          options.lanes,
      absl::StrCat("the activations of ", Count(options.lanes, "lane")),
      options.recompute ? "lower 'batch.slice' or --lanes"
                        : "lower 'batch.slice' or --lanes, or add 'recompute: true'"));

  const std::vector<Band>& bands = plan->bands;
  cpu::Packings packings;
  CompiledModel compiled{.description = absl::StrCat("cpu, arithmetic ", kArithmeticVersion, ", ",
                                                     cpu::NameOf(cpu::CurrentIsa())),
                         .arithmetic_version = kArithmeticVersion,
                         .folds = !options.rounds_sums};
  for (int lane = 0; lane < options.lanes; ++lane) {
    compiled.engines.push_back(std::make_unique<cpu::CpuEngine>(plan, lane, packings, team_));
  }
  std::vector<Range> ranges(bands.size());
  std::ranges::transform(bands, ranges.begin(), &Band::floats);
  auto memory = std::make_unique<cpu::HostMemory>(graph.layout, std::move(packings), options,
                                                  std::move(ranges));
  if (bands.size() > 1) compiled.banded = memory.get();
  compiled.memory = std::move(memory);
  return compiled;
}

int64_t ActivationBytesOnCpu(const Graph& graph, const CompileOptions& options) {
  return GraphPlan(graph, options, TargetOfCpu()).bytes() * options.LargestBatch();
}

int64_t PackedOnCpu(const Graph& graph, const CompileOptions& options) {
  const cpu::Factors factors = cpu::FactorsOf(options);
  const auto direct = [&](int weight) {
    return cpu::StepsFor(graph.layout.RangeOf(weight).size(), factors);
  };
  int64_t floats = 0;
  for (const GraphNode& node : graph.nodes) {
    if (!node.Is("conv") && !node.Is("linear") && !node.Is("linear_cross_entropy")) continue;
    const Convolution op = Convolution::Of(node);
    const cpu::OpSpec spec{
        {.in = node.in[0].dims(), .out = node.out.empty() ? Dims() : node.out[0].dims()}};
    floats +=
        cpu::TakesWinograd(op, spec, options) ? cpu::WinogradFloats(op, spec) : direct(op.weight);
  }
  return 2 * floats;  // For forward and for backward.
}

}  // namespace tally
