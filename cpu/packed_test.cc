// What `tally check` counts for the kernels' own formats.

#include <string>

#include "absl/strings/str_cat.h"
#include "cpu/backend.h"
#include "model/builder.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

constexpr int64_t kPairs = 64 * 64;  // Of an input and an output.
constexpr int64_t kDirections = 2;

int64_t Packed(const std::string& settings, const CompileOptions& options = {}) {
  const proto::Job job =
      JobWithModel("[64, 16, 16]", absl::StrCat("conv: {channels: 64, ", settings, "}, flatten"));
  return PackedOnCpu(Must(BuildGraph(job)), options) / kDirections;
}

TEST(PackedOnCpu, WinogradKeepsAPlaneForEachPointOfATile) {
  EXPECT_EQ(Packed("kernel: 3"), 6 * 6 * kPairs);
  EXPECT_EQ(Packed("kernel: 5"), 8 * 8 * kPairs);
}

TEST(PackedOnCpu, AConvolutionThatDoesNotTakeWinogradKeepsOnlyItsFilters) {
  EXPECT_EQ(Packed("kernel: 3", {.conv_algorithm = proto::Job::DIRECT}), 9 * kPairs);
  EXPECT_EQ(Packed("kernel: 3", {.precision = proto::BF16}), 6 * 6 * kPairs);
  EXPECT_EQ(Packed("kernel: 1", {.precision = proto::BF16}), kPairs / 2);
  EXPECT_EQ(Packed("kernel: 3, groups: 4"), 9 * kPairs / 4);
  EXPECT_EQ(Packed("kernel: 3, stride: 2"), 9 * kPairs);
}

}  // namespace
}  // namespace tally
