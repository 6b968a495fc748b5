#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/files.h"

namespace tally {

// The cores that this process may keep busy: those of its affinity mask, within its cgroups' quota.
int UsableCores();

// `cores`, or the tightest CPU quota of this process's cgroups (v1 or v2) and their ancestors,
// rounded up, if that is less. `root` is where /proc and /sys are found.
int WithinCpuQuota(int cores, const Path& root);

// The bytes that this process may hold: the host's memory, within its cgroups' limit.
int64_t UsableMemory();

// `bytes`, or the tightest memory limit of the same cgroups, if that is less.
int64_t WithinMemoryLimit(int64_t bytes, const Path& root);

// The most memory that this process has had resident, in bytes; 0 if that cannot be found out.
int64_t PeakMemory();

// Refuses, as the user's error, a need that is more than all usable memory.
absl::Status CheckFitsInMemory(double bytes, std::string_view what, std::string_view remedy);

}  // namespace tally
