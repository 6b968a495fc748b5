#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/errors.h"
#include "google/protobuf/repeated_field.h"

namespace tally {

using Sizes = google::protobuf::RepeatedField<int64_t>;

// Far beyond real use, and small enough that sums and pairwise products cannot overflow.
constexpr int64_t kMaxExtent = int64_t{1} << 30;

// Checks the fields under one path, and remembers the first error.
class Checker {
 public:
  Checker(std::string path, absl::Status& first_error)
      : path_(std::move(path)), first_error_(first_error) {}

  Checker Within(std::string_view key) const { return {Field(key), first_error_}; }

  template <typename... Pieces>
  void That(bool holds, std::string_view key, const Pieces&... otherwise) const {
    if (!holds) first_error_.Update(FieldError(Field(key), otherwise...));
  }

  void Given(bool given, std::string_view key, std::string_view example) const {
    That(given, key, "missing; add it, as in '", key, ": ", example, "'");
  }

  void Whole(int64_t value, std::string_view key, int64_t least, int64_t most = kMaxExtent) const {
    That(value >= least, key, "must be at least ", least, ", not ", value);
    That(value <= most, key, "must be at most ", most, ", not ", value);
  }

  void NotNegative(double value, std::string_view key) const {
    That(value >= 0, key, "must not be negative, but is ", value);
  }

  void Fraction(double value, std::string_view key) const {
    That(value >= 0 && value <= 1, key, "must be from 0 to 1, not ", value);
  }

  // Makes `sizes` [height, width].
  void Pair(Sizes& sizes, std::string_view key, int64_t least) const {
    if (sizes.empty()) sizes.Add(least);
    if (sizes.size() == 1) sizes.Add(int64_t{sizes[0]});
    That(sizes.size() == 2, key, "expected one number, or [height, width]");
    for (const int64_t size : sizes) Whole(size, key, least);
  }

 private:
  std::string Field(std::string_view key) const {
    return absl::StrCat(path_, path_.empty() || key.empty() ? "" : ".", key);
  }

  std::string path_;
  absl::Status& first_error_;
};

}  // namespace tally
