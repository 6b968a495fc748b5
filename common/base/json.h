#pragma once

#include <string>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "nlohmann/json_fwd.hpp"

namespace tally {

using Json = nlohmann::ordered_json;

// JSON as a script wants it, unlike protobuf's own: 64-bit integers are numbers, enum values are
// lower case, and every field is there, as null if it is unset. Only an empty map is left out.
Json ToJson(const google::protobuf::Message& message);
absl::Status FromJson(const std::string& text, google::protobuf::Message& message);

// Indented, with a final newline.
std::string JsonText(const Json& json);
// On one line, with a final newline.
std::string JsonLine(const Json& json);

}  // namespace tally
