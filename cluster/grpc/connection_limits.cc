#include "cluster/grpc/connection_limits.h"

#include <sys/resource.h>

#include <algorithm>

namespace tally {
namespace {

constexpr rlim_t kEnoughFiles = 1 << 16;

int OpenFiles() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::clamp(kEnoughFiles, limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min(limit.rlim_cur, kEnoughFiles));
}

}  // namespace

int ConnectionsForJobPort() { return OpenFiles() / 2; }
int ConnectionsForSidePort() { return std::clamp(OpenFiles() / 16, 1, 256); }

}  // namespace tally
