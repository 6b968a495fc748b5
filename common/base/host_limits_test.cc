#include "common/base/host_limits.h"

#include "tests/support/testing.h"

namespace tally {
namespace {

TEST(HostLimits, AContainerLimitedToTwoCpusOnA64CoreHostGetsTwo) {
  WriteTestFile("proc/self/mountinfo",
                "30 25 0:26 / /sys/fs/cgroup ro,nosuid - cgroup2 cgroup rw\n");
  WriteTestFile("proc/self/cgroup", "0::/\n");
  WriteTestFile("sys/fs/cgroup/cpu.max", "200000 100000\n");
  EXPECT_EQ(WithinCpuQuota(64, TestFolder()), 2);
  EXPECT_EQ(WithinCpuQuota(1, TestFolder()), 1);
}

TEST(HostLimits, AnAncestorsQuotaCountsAndIsRoundedUp) {
  WriteTestFile("proc/self/mountinfo",
                "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  WriteTestFile("proc/self/cgroup", "0::/pod/container\n");
  WriteTestFile("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  WriteTestFile("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(WithinCpuQuota(64, TestFolder()), 3);
}

TEST(HostLimits, ReadsVersionOneMountedAtTheContainersOwnGroup) {
  WriteTestFile(
      "proc/self/mountinfo",
      "31 25 0:27 /docker/a /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
      "32 25 0:28 /docker/a /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n");
  WriteTestFile("proc/self/cgroup", "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n");
  WriteTestFile("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  WriteTestFile("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(WithinCpuQuota(64, TestFolder()), 2);
  WriteTestFile("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(WithinCpuQuota(64, TestFolder()), 64);
}

TEST(HostLimits, APodsMemoryLimitCountsInItsContainer) {
  WriteTestFile("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  WriteTestFile("proc/self/cgroup", "0::/pod/container\n");
  WriteTestFile("sys/fs/cgroup/pod/container/memory.max", "max\n");
  EXPECT_EQ(WithinMemoryLimit(9000, TestFolder()), 9000);
  WriteTestFile("sys/fs/cgroup/pod/memory.max", "4096\n");
  EXPECT_EQ(WithinMemoryLimit(9000, TestFolder()), 4096);
  EXPECT_EQ(WithinMemoryLimit(1000, TestFolder()), 1000);
}

TEST(HostLimits, ReadsTheMemoryLimitOfVersionOne) {
  WriteTestFile("proc/self/mountinfo",
                "31 25 0:27 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  WriteTestFile("proc/self/cgroup", "5:cpu:/other\n4:memory:/slurm/job_7\n");
  WriteTestFile("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  WriteTestFile("sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes", "8192\n");
  EXPECT_EQ(WithinMemoryLimit(9000, TestFolder()), 8192);
}

}  // namespace
}  // namespace tally
