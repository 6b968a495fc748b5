#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tally {

// A file's text, as UTF-8.
struct Text {
  std::string_view utf8;  // It points into the file, or into `converted`.
  std::shared_ptr<const std::string> converted;
  std::string_view encoding;  // For people.
};

// Follows a byte order mark. Without one, the text is UTF-16 if it looks so, UTF-8 if it is valid
// as that, and otherwise Windows-1252.
absl::StatusOr<Text> DecodeText(std::string_view file);

}  // namespace tally
