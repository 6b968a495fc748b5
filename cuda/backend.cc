#include "cuda/backend.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "absl/strings/str_join.h"
#include "common/errors.h"
#include "cuda/engine.h"
#include "cuda/memory.h"
#include "model/dataflow.h"

namespace tally {
namespace {

using cuda::Api;
using cuda::Gpu;

// The libraries choose their kernels, and so their rounding, by these.
std::string ModelOf(const Gpu& gpu) {
  cudaDeviceProp properties{};
  gpu.Call(&Api::cudaGetDeviceProperties, &properties, gpu.ordinal());
  return absl::StrCat(properties.name, " with ", properties.multiProcessorCount, " SMs");
}

template <typename GetProperty>
std::string VersionOf(const Gpu& gpu, GetProperty get_property) {
  std::array<int, 3> version{};
  gpu.Call(get_property, MAJOR_VERSION, &version[0]);
  gpu.Call(get_property, MINOR_VERSION, &version[1]);
  gpu.Call(get_property, PATCH_LEVEL, &version[2]);
  return absl::StrJoin(version, ".");
}

absl::Status CheckTheyCanWorkTogether(const std::vector<Gpu>& gpus) {
  const Gpu& first = gpus[0];
  for (const Gpu& other : absl::MakeConstSpan(gpus).subspan(1)) {
    const std::array models{ModelOf(first), ModelOf(other)};
    RETURN_IF_ERROR(first.status());
    if (models[0] != models[1]) {
      return InputError("GPU ", first.ordinal(), " (", models[0], ") and GPU ", other.ordinal(),
                        " (", models[1],
                        ") would round differently; choose GPUs of one model with --gpus");
    }
  }
  if (gpus.size() == 1 || first.api().nccl.ok()) return absl::OkStatus();
  return InputError("several GPUs need NCCL: ", first.api().nccl.message(),
                    ", or choose one GPU with --gpus");
}

}  // namespace

absl::StatusOr<Program> CudaBackend::Compile(const Graph& graph,
                                             const CompileOptions& options) const {
  // Lanes are dealt to the GPUs in turn, and GPUs to a sweep's parts. So no gradient crosses GPUs
  // unless there are more of them than parts.
  const int used = std::min(options.lanes, static_cast<int>(ordinals_.size()));
  const auto is_ours = [&](int gpu) { return gpu % options.parts == options.part % used; };
  std::vector<int> ordinals;
  std::vector<int> seats;
  for (int lane = 0; lane < options.lanes; ++lane) {
    if (!is_ours(lane % used)) continue;
    seats.push_back(lane);
    if (lane < used) ordinals.push_back(ordinals_[lane]);
  }
  const auto lanes = static_cast<int>(seats.size());
  const std::vector<Gpu> gpus = Gpu::Group(api_, ordinals);
  RETURN_IF_ERROR(CheckTheyCanWorkTogether(gpus));

  Program program{.memory = std::make_unique<cuda::DeviceMemory>(graph.layout, gpus, lanes,
                                                                 options.rounds_sums),
                  .description = absl::StrCat(
                      "cuda, cuDNN ", VersionOf(gpus[0], &Api::cudnnGetProperty), ", cuBLAS ",
                      VersionOf(gpus[0], &Api::cublasGetProperty), ", ", ModelOf(gpus[0])),
                  .seats = std::move(seats)};
  const auto shared_graph = std::make_shared<const Graph>(graph);
  const Dataflow flow = PlanDataflow(graph);
  for (int lane = 0; lane < lanes; ++lane) {
    program.lanes.push_back(
        std::make_unique<cuda::CudaEngine>(shared_graph, flow, options, gpus, lane));
    RETURN_IF_ERROR(gpus[0].status());
  }
  return program;
}

}  // namespace tally
