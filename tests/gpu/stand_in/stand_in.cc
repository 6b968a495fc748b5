#include "tests/gpu/stand_in/stand_in.h"

#include "absl/base/no_destructor.h"
#include "tests/gpu/stand_in/libraries.h"
#include "tests/gpu/stand_in/rack.h"

namespace tally::cuda {

absl::StatusOr<const Api*> HostApi() { return &stand_in::Table(); }

const Api& stand_in::Table() {
  static const absl::NoDestructor<Api> table([] {
    Api api;
    for (const auto install : {InstallCudart, InstallCublas, InstallCudnn, InstallNccl}) {
      install(api);
    }
    return api;
  }());
  return *table;
}

int64_t stand_in::ThingsMade() { return TheRack().things_made(); }

}  // namespace tally::cuda
