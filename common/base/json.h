#pragma once

#include <set>
#include <string>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "nlohmann/json_fwd.hpp"

namespace tally {

using Json = nlohmann::ordered_json;

// Protobuf's JSON, as a script wants it: 64-bit integers are numbers, enum values are lower case,
// and every field is there, as null if it is unset or not finite. Only an empty map is left out.
Json ToJson(const google::protobuf::Message& message);

// Ignores fields that the message does not have. If `unknown` is given, it gets their paths, such
// as "done.colour".
absl::Status FromJson(const std::string& text, google::protobuf::Message& message,
                      std::set<std::string>* unknown = nullptr);

// Indented, with a final newline.
std::string JsonText(const Json& json);
// On one line, with a final newline.
std::string JsonLine(const Json& json);

}  // namespace tally
