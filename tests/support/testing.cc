#include "tests/support/testing.h"

#include <cstdlib>
#include <fstream>

namespace tally {

std::string InputErrorOf(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return std::string(status.message());
  return "not an input error, but " + absl::StatusCodeToString(status.code());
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
