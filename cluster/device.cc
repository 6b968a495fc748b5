#include "cluster/device.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/errors.h"
#include "common/host_limits.h"
#include "cpu/backend.h"

namespace tally {
namespace {

absl::StatusOr<std::string> Choose(const DeviceRequest& request) {
  for (const int gpu : request.gpus) {
    if (std::ranges::count(request.gpus, gpu) > 1) {
      return InputError("--gpus lists GPU ", gpu, " twice; to give it more work, raise --lanes");
    }
  }
  if (request.kind == "cpu") {
    if (request.gpus.empty()) return "computing on the CPU, as asked";
    return InputError("--gpus and --device cpu cannot go together; remove one");
  }
  if (request.kind == "cuda" || !request.gpus.empty()) {
    return InputError("this release of tally has no CUDA back end; use --device cpu");
  }
  return "computing on the CPU, since this release of tally has no CUDA back end";
}

}  // namespace

std::vector<std::string> DeviceRequest::AsFlags() const {
  std::vector<std::string> flags = {"--device", kind};
  if (!gpus.empty()) flags.insert(flags.end(), {"--gpus", absl::StrJoin(gpus, ",")});
  if (lanes > 0) flags.insert(flags.end(), {"--lanes", absl::StrCat(lanes)});
  return flags;
}

absl::StatusOr<Device> ChooseDevice(const DeviceRequest& request) {
  ASSIGN_OR_RETURN(std::string choice, Choose(request));
  return Device{std::make_unique<CpuBackend>(), request.lanes,
                request.lanes > 0 ? request.lanes : UsableCores(), std::move(choice)};
}

absl::StatusOr<SharedDevice> ShareDevice(const DeviceRequest& request, int workers,
                                         int threads_per_slice) {
  ASSIGN_OR_RETURN(std::string choice, Choose(request));
  const int fair_share = std::max(1, UsableCores() / workers / threads_per_slice);
  const DeviceRequest share{.kind = "cpu", .lanes = request.lanes > 0 ? request.lanes : fair_share};
  return SharedDevice{std::vector(workers, share), std::move(choice)};
}

}  // namespace tally
