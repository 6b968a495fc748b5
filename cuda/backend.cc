#include "cuda/backend.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "cuda/memory/shard_memory.h"
#include "cuda/slice/engine.h"

namespace tally {
namespace {

using cuda::Api;
using cuda::Gpu;

cudaDeviceProp PropertiesOf(const Gpu& gpu) {
  cudaDeviceProp properties{};
  gpu.Call(&Api::cudaGetDeviceProperties, &properties, gpu.ordinal());
  return properties;
}

// The libraries choose their kernels, and so their rounding, by these.
std::string ModelOf(const Gpu& gpu) {
  const cudaDeviceProp properties = PropertiesOf(gpu);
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

absl::Status CheckTheyCanWorkTogether(const cuda::GpuGroup& group, const std::vector<int>& ranks) {
  const Gpu& first = group.gpu(ranks[0]);
  for (const int rank : absl::MakeConstSpan(ranks).subspan(1)) {
    const Gpu& other = group.gpu(rank);
    const std::array models{ModelOf(first), ModelOf(other)};
    RETURN_IF_ERROR(first.status());
    if (models[0] != models[1]) {
      return InputError("GPU ", first.ordinal(), " (", models[0], ") and GPU ", other.ordinal(),
                        " (", models[1],
                        ") would round differently; choose GPUs of one model with --gpus");
    }
  }
  if (ranks.size() == 1 || first.api().nccl.ok()) return absl::OkStatus();
  return InputError("several GPUs need NCCL: ", first.api().nccl.message(),
                    ", or choose one GPU with --gpus");
}

absl::Status CheckPrecision(const Gpu& gpu, proto::Precision precision) {
  if (precision != proto::BF16) return absl::OkStatus();
  const cudaDeviceProp properties = PropertiesOf(gpu);
  if (properties.major >= 8 || !gpu.status().ok()) return gpu.status();
  return FieldError("precision", "bf16 needs compute capability 8.0, and GPU ", gpu.ordinal(), " (",
                    properties.name, ") has ", properties.major, ".", properties.minor,
                    "; write 'precision: fp32'");
}

// What to say if a GPU runs out of memory, now or later. A sweep's parts are taken to be alike.
std::string RemedyFor(const cuda::GpuGroup& group, const GraphPlan& model,
                      cuda::LaneResources::MemoryNeed lane) {
  constexpr double kUsable = 0.9;  // The libraries take some for their kernels.
  const CompileOptions& options = model.options;
  const int64_t slice = options.LargestBatch();
  const int64_t lanes = CeilDiv(options.lanes, group.size());
  const int64_t engines = lanes * CeilDiv(options.parts, group.size());
  const int64_t inboxes = group.size() > options.parts ? 3 : 0;
  const int64_t fixed = engines * lane.fixed + (options.flat_vectors + inboxes) * options.parts *
                                                   FloatBytes(model.graph.layout.size());
  const int64_t batch =
      FloatBytes(slice * cuda::DeviceBatch::Shape::Of(model.graph, slice).numbers);
  const int64_t by_slice = engines * (lane.by_slice + batch) + options.staged_batches * batch;
  const double room =
      kUsable * static_cast<double>(group.free_bytes()) - static_cast<double>(fixed);
  const auto fits =
      static_cast<int64_t>(room / static_cast<double>(by_slice) * static_cast<double>(slice));

  std::string others = absl::StrCat(lanes > 1 ? "lower --lanes, or " : "",
                                    "choose a GPU with more free memory with --gpus");
  if (fits >= slice) return others;
  if (fits < 1) return "no size of slice would fit, so make the model smaller, or " + others;
  return absl::StrCat("a 'batch.slice' of ", fits, " would fit; set that, or ", others);
}

}  // namespace

std::shared_ptr<cuda::GpuGroup> CudaBackend::GroupFor(int lanes) const {
  const int used = std::min(lanes, static_cast<int>(ordinals_.size()));
  const absl::MutexLock lock(mutex_);
  std::shared_ptr<cuda::GpuGroup> group = groups_[used].lock();
  if (group == nullptr) {
    groups_[used] = group = std::make_shared<cuda::GpuGroup>(
        api_, std::vector(ordinals_.begin(), ordinals_.begin() + used));
  }
  return group;
}

absl::StatusOr<std::unique_ptr<ShardMemory>> CudaBackend::ShardMemoryFor(
    int lanes, const ShardMemory::Options& options) const {
  return cuda::GpuShardMemory(GroupFor(lanes), options);
}

absl::StatusOr<CompiledModel> CudaBackend::Compile(const Graph& graph,
                                                   const CompileOptions& options) const {
  const std::shared_ptr<cuda::GpuGroup> group = GroupFor(options.lanes);
  const std::vector<int> ranks = group->RanksOf(options.part, options.parts);
  const Gpu& first = group->gpu(ranks[0]);
  RETURN_IF_ERROR(CheckTheyCanWorkTogether(*group, ranks));
  RETURN_IF_ERROR(CheckPrecision(first, options.precision));

  const auto model = cuda::PlanForGpus(graph, options);
  CompiledModel compiled{.description = absl::StrCat(
                             "cuda, cuDNN ", VersionOf(first, &Api::cudnnGetProperty), ", cuBLAS ",
                             VersionOf(first, &Api::cublasLtGetProperty), ", ", ModelOf(first))};
  for (int lane = 0; lane < options.lanes; ++lane) {
    const int rank = lane % group->size();
    if (std::ranges::count(ranks, rank) == 0) continue;
    auto plan = std::make_unique<cuda::SlicePlan>(model, group->gpu(rank), profile_hook_);
    if (compiled.engines.empty()) {
      first.SetOutOfMemoryRemedy(RemedyFor(*group, *model, plan->need()));
      compiled.warnings = plan->Warnings();
    }
    plan->Allocate();
    compiled.engine_lanes.push_back(lane);
    compiled.engines.push_back(std::make_unique<cuda::CudaEngine>(model, rank, std::move(plan)));
    RETURN_IF_ERROR(group->status());
  }
  compiled.memory =
      std::make_unique<cuda::ModelMemory>(graph, options, group, ranks, cuda::BandsOf(*model));
  RETURN_IF_ERROR(group->status());
  return compiled;
}

}  // namespace tally
