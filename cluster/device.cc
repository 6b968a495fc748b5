#include "cluster/device.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/errors.h"
#include "common/host_limits.h"
#include "cpu/backend.h"
#include "cuda/discovery.h"
#include "model/checked_backend.h"

namespace tally {
namespace {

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

absl::StatusOr<Choice> Choose(const DeviceRequest& request) {
  for (const int gpu : request.gpus) {
    if (std::ranges::count(request.gpus, gpu) > 1) {
      return InputError("--gpus lists GPU ", gpu, " twice; to give it more work, raise --lanes");
    }
  }
  if (request.kind == "cpu") {
    if (request.gpus.empty()) return Choice{.reason = "as asked"};
    return InputError("--gpus and --device cpu cannot go together; remove one");
  }

  const bool insists = request.kind == "cuda" || !request.gpus.empty();
  absl::StatusOr<cuda::FoundGpus> gpus = cuda::FindGpus(request.gpus);
  if (gpus.ok()) {
    return Choice{*std::move(gpus), insists ? "as asked" : "since this host can use CUDA"};
  }
  const std::string_view error = gpus.status().message();
  if (insists) return InputError(error, ", or use --device cpu");
  return Choice{.reason = absl::StrCat("since ", error.substr(0, error.find("; ")))};
}

}  // namespace

std::vector<std::string> DeviceRequest::AsFlags() const {
  std::vector<std::string> flags = {"--device", kind};
  if (!gpus.empty()) flags.insert(flags.end(), {"--gpus", absl::StrJoin(gpus, ",")});
  if (lanes > 0) flags.insert(flags.end(), {"--lanes", absl::StrCat(lanes)});
  return flags;
}

absl::StatusOr<Device> ChooseDevice(const DeviceRequest& request) {
  ASSIGN_OR_RETURN(Choice choice, Choose(request));
  auto cpu = std::make_unique<CpuBackend>();
  if (!choice.gpus) {
    return Device{std::move(cpu), request.lanes, request.lanes > 0 ? request.lanes : UsableCores(),
                  choice.Describe(0)};
  }
  const int lanes =
      request.lanes > 0 ? request.lanes : static_cast<int>(choice.gpus->ordinals.size());
  // A lane's thread mostly waits for its GPU, and must not keep sums and copies from being queued.
  const int threads = std::max(lanes + 1, UsableCores());
  return Device{std::make_unique<CheckedBackend>(std::move(choice.gpus->backend), std::move(cpu)),
                lanes, threads, choice.Describe(lanes)};
}

absl::StatusOr<SharedDevice> ShareDevice(const DeviceRequest& request, int workers,
                                         int threads_per_slice) {
  ASSIGN_OR_RETURN(const Choice choice, Choose(request));
  if (!choice.gpus) {
    const int fair = std::max(1, UsableCores() / workers / threads_per_slice);
    const DeviceRequest share{.kind = "cpu", .lanes = request.lanes > 0 ? request.lanes : fair};
    return SharedDevice{std::vector(workers, share), choice.Describe(0)};
  }
  const std::vector<int>& gpus = choice.gpus->ordinals;
  std::vector<DeviceRequest> shares(workers, {.kind = "cuda", .lanes = request.lanes});
  for (size_t i = 0; i < std::max(shares.size(), gpus.size()); ++i) {
    shares[i % shares.size()].gpus.push_back(gpus[i % gpus.size()]);
  }
  const int64_t lanes = request.lanes > 0 ? int64_t{request.lanes} * workers : std::ssize(gpus);
  return SharedDevice{std::move(shares), choice.Describe(lanes)};
}

}  // namespace tally
