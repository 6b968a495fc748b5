#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/base/files.h"
#include "common/base/json.h"

// Text files that carry their own checksum, so that no crash can part the two. Those of the first
// release have none, and pass.
namespace tally {

// It has the checksum in a comment, on its first line.
std::string ChecksummedYaml(std::string_view text);
bool YamlHasChecksum(std::string_view file);
bool YamlIsIntact(std::string_view file);

// It has the checksum under a last key.
std::string ChecksummedJson(Json object);
// Nothing if the file is damaged.
std::optional<Json> ParseChecksummedJson(std::string_view file);

// For a file of a run's folder.
absl::Status DamagedFile(const Path& path);

}  // namespace tally
