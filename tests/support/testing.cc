#include "tests/support/testing.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <ostream>
#include <vector>

#include "absl/strings/str_format.h"

namespace tally {
namespace {

uint32_t Bits(float value) { return std::bit_cast<uint32_t>(value); }

class SameBitsMatcher : public ::testing::MatcherInterface<absl::Span<const float>> {
 public:
  explicit SameBitsMatcher(absl::Span<const float> expected)
      : expected_(expected.begin(), expected.end()) {}

  bool MatchAndExplain(absl::Span<const float> actual,
                       ::testing::MatchResultListener* listener) const override {
    if (actual.size() != expected_.size()) {
      *listener << "whose length is " << actual.size() << ", not " << expected_.size();
      return false;
    }
    const auto [got, want] = std::ranges::mismatch(actual, expected_, {}, Bits, Bits);
    if (got == actual.end()) return true;
    *listener << absl::StrFormat("whose element %d is %.9g (0x%08x), not %.9g (0x%08x)",
                                 got - actual.begin(), *got, Bits(*got), *want, Bits(*want));
    return false;
  }

  void DescribeTo(std::ostream* out) const override {
    *out << "has the same bits as " << ::testing::PrintToString(expected_);
  }

 private:
  std::vector<float> expected_;
};

}  // namespace

std::string InputErrorOf(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return std::string(status.message());
  return "not an input error, but " + absl::StatusCodeToString(status.code());
}

::testing::Matcher<absl::Span<const float>> SameBitsAs(absl::Span<const float> expected) {
  return ::testing::MakeMatcher(new SameBitsMatcher(expected));
}

std::filesystem::path TestFolder() {
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  const auto folder =
      std::filesystem::path(::testing::TempDir()) / test.test_suite_name() / test.name();
  std::filesystem::create_directories(folder);
  setenv("TALLY_CACHE", (folder / "cache").c_str(), /*replace=*/1);
  return std::filesystem::canonical(folder);
}

std::filesystem::path WriteTestFile(const std::filesystem::path& name, std::string_view contents) {
  std::filesystem::path path = TestFolder() / name;
  std::filesystem::create_directories(path.parent_path());
  CHECK(std::ofstream(path, std::ios::binary) << contents);
  return path;
}

}  // namespace tally
