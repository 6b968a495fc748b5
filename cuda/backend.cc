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
  const auto used = std::min<int64_t>(options.lanes, std::ssize(ordinals_));
  const std::vector<Gpu> gpus = Gpu::Group(api_, {ordinals_.begin(), ordinals_.begin() + used});
  RETURN_IF_ERROR(CheckTheyCanWorkTogether(gpus));

  Program program{.memory = std::make_unique<cuda::DeviceMemory>(graph.layout, gpus, options.lanes),
                  .description = absl::StrCat(
                      "cuda, cuDNN ", VersionOf(gpus[0], &Api::cudnnGetProperty), ", cuBLAS ",
                      VersionOf(gpus[0], &Api::cublasGetProperty), ", ", ModelOf(gpus[0]))};
  const auto shared_graph = std::make_shared<const Graph>(graph);
  const Dataflow flow = PlanDataflow(graph);
  for (int lane = 0; lane < options.lanes; ++lane) {
    program.lanes.push_back(
        std::make_unique<cuda::CudaEngine>(shared_graph, flow, options, gpus, lane));
    RETURN_IF_ERROR(gpus[0].status());
  }
  return program;
}

}  // namespace tally
