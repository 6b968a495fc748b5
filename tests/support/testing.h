#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

// What every test may use.
namespace tally {

// The value of something that is not under test, or must not fail.
template <typename T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result);
  return *std::move(result);
}

// The message of an error that is blamed on the user's input. Any other result gives text that
// no test expects.
std::string InputErrorOf(const absl::Status& status);

template <typename T>
std::string InputErrorOf(const absl::StatusOr<T>& result) {
  return InputErrorOf(result.status());
}

// Matches text that contains each of the pieces.
template <typename... Pieces>
auto Mentions(const Pieces&... pieces) {
  return ::testing::AllOf(::testing::HasSubstr(pieces)...);
}

// Matches contiguous floats that have exactly these bits. Unlike ==, it tells -0 from 0, and finds
// a NaN equal to itself. It keeps a copy of `expected`.
::testing::Matcher<absl::Span<const float>> SameBitsAs(absl::Span<const float> expected);

// A folder of the running test's own. tally's cache lies in it too.
std::filesystem::path TestFolder();

// Writes a file under TestFolder(), and returns its path.
std::filesystem::path WriteTestFile(const std::filesystem::path& name, std::string_view contents);

}  // namespace tally
