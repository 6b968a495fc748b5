#include "cluster/launch/device.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/base/files.h"
#include "common/base/host_limits.h"
#include "common/base/text.h"
#include "cpu/backend.h"
#include "cpu/vectors/isa.h"
#include "cuda/discovery.h"
#include "model/checked_backend.h"

namespace tally {
namespace {

constexpr int kMostThreads = 4096;

struct Choice {
  std::optional<cuda::FoundGpus> gpus;  // Without them, the CPU.
  std::string reason;

  // Only the first `most` GPUs will have a lane.
  std::string Describe(int64_t most) const {
    if (!gpus) return absl::StrCat("computing on the CPU, ", reason);
    std::vector<std::string> used;
    for (int64_t i = 0; i < std::min(most, std::ssize(gpus->ordinals)); ++i) {
      used.push_back(absl::StrCat("GPU ", gpus->ordinals[i], " (", gpus->names[i], ")"));
    }
    return absl::StrCat("computing on ", absl::StrJoin(used, ", "), ", ", reason);
  }
};

absl::Status CheckFlags(const DeviceRequest& request) {
  for (const int gpu : request.gpus) {
    if (std::ranges::count(request.gpus, gpu) > 1) {
      return InputError("--gpus lists GPU ", gpu, " twice; to give it more work, raise --lanes");
    }
  }
  if (request.lanes * request.threads > kMostThreads) {
    return InputError("--lanes times --threads is more than ", kMostThreads,
                      " threads; lower one of them");
  }
  if (request.kind != "cpu" || request.gpus.empty()) return absl::OkStatus();
  return InputError("--gpus and --device cpu cannot go together; remove one");
}

// Found without any of NVIDIA's libraries.
std::vector<std::string> VisibleGpus() {
  std::vector<std::string> gpus;
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
    for (const std::string_view gpu : absl::StrSplit(list, ',')) {
      if (gpu.empty() || gpu.starts_with('-')) break;
      gpus.emplace_back(gpu);
    }
    return gpus;
  }
  // A container has the files of its own GPUs only, and CUDA numbers those from 0.
  for (int file = 0; file < 255; ++file) {
    if (Exists(absl::StrCat("/dev/nvidia", file))) gpus.push_back(absl::StrCat(gpus.size()));
  }
  return gpus;
}

// Workers share GPUs if there are too few.
std::vector<DeviceRequest> DealGpus(const std::vector<int>& gpus, int workers, int lanes) {
  std::vector<DeviceRequest> shares(workers, {.kind = "cuda", .lanes = lanes});
  for (size_t i = 0; i < std::max(shares.size(), gpus.size()); ++i) {
    shares[i % shares.size()].gpus.push_back(gpus[i % gpus.size()]);
  }
  return shares;
}

absl::StatusOr<Choice> Choose(const DeviceRequest& request) {
  RETURN_IF_ERROR(CheckFlags(request));
  if (request.kind == "cpu") return Choice{.reason = "as asked"};
  const bool insists = request.kind == "cuda" || !request.gpus.empty();
  absl::StatusOr<cuda::FoundGpus> gpus = cuda::FindGpus(request.gpus);
  if (gpus.ok()) {
    return Choice{*std::move(gpus), insists ? "as asked" : "since this host can use CUDA"};
  }
  const std::string_view error = gpus.status().message();
  if (insists) return InputError(error, ", or use --device cpu");
  return Choice{.reason = absl::StrCat("since ", error.substr(0, error.find("; ")))};
}

Device OnCpu(const DeviceRequest& request, std::string choice) {
  const int cores = request.Cores();
  int lanes = request.lanes;
  cpu::Threads threads{cores, cores};
  if (request.threads > 0) {
    if (lanes == 0) lanes = std::max(1, cores / request.threads);
    threads = {lanes * request.threads, request.threads};
  }
  return {std::make_unique<CpuBackend>(threads), lanes, cores,
          std::max(lanes, std::min(threads.total, cores)), std::move(choice)};
}

}  // namespace

int DeviceRequest::Cores() const { return cores > 0 ? cores : UsableCores(); }

std::vector<std::string> DeviceRequest::AsFlags() const {
  std::vector<std::string> flags = {"--device", kind};
  if (!gpus.empty()) flags.insert(flags.end(), {"--gpus", absl::StrJoin(gpus, ",")});
  if (lanes > 0) flags.insert(flags.end(), {"--lanes", absl::StrCat(lanes)});
  if (threads > 0) flags.insert(flags.end(), {"--threads", absl::StrCat(threads)});
  if (cores > 0) flags.insert(flags.end(), {"--cores", absl::StrCat(cores)});
  return flags;
}

absl::StatusOr<Device> ChooseDevice(const DeviceRequest& request) {
  ASSIGN_OR_RETURN(Choice choice, Choose(request));
  RETURN_IF_ERROR(cpu::LimitIsaByEnvironment());
  const int cores = request.Cores();
  if (!choice.gpus) return OnCpu(request, choice.Describe(0));
  auto cpu = std::make_unique<CpuBackend>(cpu::Threads{cores, cores});
  const int lanes =
      request.lanes > 0 ? request.lanes : static_cast<int>(choice.gpus->ordinals.size());
  // A lane's thread mostly waits for its GPU, and must not keep sums and copies from being queued.
  const int threads = std::max(lanes + 1, cores);
  return Device{std::make_unique<CheckedBackend>(std::move(choice.gpus->backend), std::move(cpu)),
                lanes,
                cores,
                threads,
                choice.Describe(lanes),
                std::bind_front(choice.gpus->shard_memory, lanes)};
}

absl::StatusOr<SharedDevice> ShareDevice(const DeviceRequest& request, int workers) {
  ASSIGN_OR_RETURN(const Choice choice, Choose(request));
  if (!choice.gpus) {
    const DeviceRequest share{.kind = "cpu",
                              .lanes = request.lanes,
                              .threads = request.threads,
                              .cores = std::max(1, UsableCores() / workers)};
    return SharedDevice{std::vector(workers, share), choice.Describe(0)};
  }
  const std::vector<int>& gpus = choice.gpus->ordinals;
  const int64_t lanes = request.lanes > 0 ? int64_t{request.lanes} * workers : std::ssize(gpus);
  return SharedDevice{DealGpus(gpus, workers, request.lanes), choice.Describe(lanes)};
}

absl::StatusOr<std::vector<std::string>> GpusForProgram(const DeviceRequest& request) {
  RETURN_IF_ERROR(CheckFlags(request));
  if (request.threads > 0) {
    return InputError(
        "--threads is for job files; a program's threads change its sums, so it sets "
        "them itself, with threads_per_slice");
  }
  std::vector<std::string> chosen;
  if (request.kind == "cpu") return chosen;
  std::vector<std::string> visible = VisibleGpus();
  if (visible.empty() && request.kind == "cuda")
    return InputError("no GPU is visible; use --device cpu");
  for (const int gpu : request.gpus) {
    if (gpu >= std::ssize(visible)) {
      return InputError("--gpus lists GPU ", gpu, ", but this host shows ",
                        Count(std::ssize(visible), "GPU"), "; they count from 0");
    }
    chosen.push_back(visible[gpu]);
  }
  return chosen.empty() ? visible : chosen;
}

absl::StatusOr<std::unique_ptr<Backend>> BackendForProgram(const DeviceRequest& request) {
  ASSIGN_OR_RETURN(Choice choice, Choose(request));
  RETURN_IF_ERROR(cpu::LimitIsaByEnvironment());
  return choice.gpus ? std::move(choice.gpus->backend) : OnCpu(request, "").backend;
}

absl::StatusOr<std::vector<DeviceRequest>> ShareForProgram(const DeviceRequest& request,
                                                           int workers) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, GpusForProgram(request));
  std::vector<int> gpus = request.gpus;
  for (int gpu = 0; gpus.size() < names.size(); ++gpu) gpus.push_back(gpu);
  std::vector<DeviceRequest> shares =
      gpus.empty() ? std::vector(workers, DeviceRequest{.kind = "cpu", .lanes = request.lanes})
                   : DealGpus(gpus, workers, request.lanes);
  // Only the program knows whether it will use a GPU.
  for (DeviceRequest& share : shares) share.cores = std::max(1, UsableCores() / workers);
  return shares;
}

}  // namespace tally
