#include "common/base/host_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"

namespace tally {
namespace {

using Words = std::vector<std::string>;

std::string Contents(const Path& path) { return ReadFile(path).value_or(""); }

Words Lines(const Path& path) { return absl::StrSplit(Contents(path), '\n', absl::SkipEmpty()); }

bool Names(const std::string& controllers, std::string_view controller) {
  const Words names = absl::StrSplit(controllers, ',');
  return absl::c_linear_search(names, controller);
}

// "QUOTA PERIOD". An unlimited quota is "max" in v2 and -1 in v1.
std::optional<int> QuotaOf(const Path& group, bool v2) {
  const std::string text = v2 ? Contents(group / "cpu.max")
                              : absl::StrCat(Contents(group / "cpu.cfs_quota_us"), " ",
                                             Contents(group / "cpu.cfs_period_us"));
  const Words words = absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  double quota = 0;
  double period = 0;
  if (words.size() != 2 || !absl::SimpleAtod(words[0], &quota) ||
      !absl::SimpleAtod(words[1], &period) || quota <= 0 || period <= 0) {
    return std::nullopt;
  }
  return static_cast<int>(std::ceil(quota / period));
}

// This process's group, from lines of the form "ID:CONTROLLERS:PATH".
Path OwnGroup(const Path& root, std::string_view controller, bool v2) {
  for (const std::string& line : Lines(root / "proc/self/cgroup")) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && (v2 ? fields[1].empty() : Names(fields[1], controller)))
      return fields[2];
  }
  return "/";
}

struct Group {
  Path folder;
  bool v2;
};

// This process's groups under a controller, and their ancestors.
std::vector<Group> GroupsOf(std::string_view controller, const Path& root) {
  std::vector<Group> groups;
  for (const std::string& line : Lines(root / "proc/self/mountinfo")) {
    // ID PARENT DEVICE MOUNTED_GROUP MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const Words fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool v2 = type == "cgroup2";
    if (!v2 && (type != "cgroup" || !Names(fields.back(), controller))) continue;

    Path group = root / Path(fields[4]).relative_path();
    groups.emplace_back(group, v2);
    for (const Path& name : OwnGroup(root, controller, v2).lexically_relative(fields[3])) {
      if (name == "..") break;
      groups.emplace_back(group /= name, v2);
    }
  }
  return groups;
}

int64_t PhysicalMemory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

}  // namespace

int WithinCpuQuota(int cores, const Path& root) {
  for (const auto& [folder, v2] : GroupsOf("cpu", root))
    cores = std::min(cores, QuotaOf(folder, v2).value_or(cores));
  return cores;
}

int64_t WithinMemoryLimit(int64_t bytes, const Path& root) {
  for (const auto& [folder, v2] : GroupsOf("memory", root)) {
    // No limit is "max" in v2, and a vast number in v1.
    const std::string text = Contents(folder / (v2 ? "memory.max" : "memory.limit_in_bytes"));
    if (int64_t limit = 0; absl::SimpleAtoi(text, &limit) && limit > 0)
      bytes = std::min(bytes, limit);
  }
  return bytes;
}

int64_t UsableMemory() {
  static const int64_t bytes = WithinMemoryLimit(PhysicalMemory(), "/");
  return bytes;
}

int UsableCores() {
  std::array<cpu_set_t, 8> mask{};  // Room for 8,192 cores.
  const int cores = sched_getaffinity(0, sizeof mask, mask.data()) == 0
                        ? CPU_COUNT_S(sizeof mask, mask.data())
                        : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return std::max(1, WithinCpuQuota(cores, "/"));
}

int64_t PeakMemory() {
  // getrusage would count the memory of whatever started this process.
  const std::string status = ReadFile("/proc/self/status").value_or("");
  constexpr std::string_view kKey = "VmHWM:";
  const size_t at = status.find(kKey);
  if (at == std::string::npos) return 0;
  return std::strtoll(status.c_str() + at + kKey.size(), nullptr, 10) << 10;
}

absl::Status CheckFitsInMemory(double bytes, std::string_view what, std::string_view remedy) {
  const auto memory = static_cast<double>(UsableMemory());
  if (bytes <= memory) return absl::OkStatus();
  const bool is_limited = UsableMemory() < PhysicalMemory();
  return InputError(
      absl::StrFormat("%s would take %.1f GiB, but %s %.1f GiB; %s%s", what, bytes / 0x1p30,
                      is_limited ? "the limit of this container or cgroup is" : "this host has",
                      memory / 0x1p30, is_limited ? "raise it, or " : "", remedy));
}

}  // namespace tally
