#include "server/store/checksummed.h"

#include "absl/strings/str_cat.h"
#include "common/base/sha256.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr std::string_view kComment = "# SHA-256 of the rest, as tally wrote it: ";
constexpr const char* kKey = "checksum";

}  // namespace

std::string ChecksummedYaml(std::string_view text) {
  return absl::StrCat(kComment, Sha256(text), "\n", text);
}

bool YamlHasChecksum(std::string_view file) { return file.starts_with(kComment); }

bool YamlIsIntact(std::string_view file) {
  if (!YamlHasChecksum(file)) return !kComment.starts_with(file);
  return file == ChecksummedYaml(file.substr(file.find('\n') + 1));
}

std::string ChecksummedJson(Json object) {
  const std::string checksum = Sha256(JsonText(object));
  object[kKey] = checksum;
  return JsonText(object);
}

std::optional<Json> ParseChecksummedJson(std::string_view file) {
  Json object = Json::parse(file, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return std::nullopt;
  if (!object.contains(kKey)) return object;
  const Json checksum = object[kKey];
  object.erase(kKey);
  if (checksum != Sha256(JsonText(object))) return std::nullopt;
  return object;
}

absl::Status DamagedFile(const Path& path) {
  return absl::DataLossError(absl::StrCat(
      path.string(), " is damaged or was edited; restore it, or run the job again to rewrite it"));
}

}  // namespace tally
