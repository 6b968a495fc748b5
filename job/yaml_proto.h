#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

// YAML whose schema is a protocol buffer message. proto/job.proto gives the conventions.
namespace tally {

// Where each field was written: "model.layers[2]" to "job.yaml:7".
using FieldOrigins = std::map<std::string, std::string, std::less<>>;

// Fills `message` from the text of a file. Errors start with the file's name and the line.
absl::Status ParseYaml(const std::string& text, std::string_view file_name,
                       google::protobuf::Message& message, FieldOrigins& origins);

// Replaces one field, given as "optimizer.lr=0.1" or "model.layers[0].conv.kernel=[3, 5]".
// Errors start with `prefix` and the assignment.
absl::Status AssignYaml(std::string_view assignment, google::protobuf::Message& message,
                        FieldOrigins& origins, std::string_view prefix = "--set ");

// The elements of a list, as YAML. Nothing if `value` is no list.
std::optional<std::vector<std::string>> SplitYamlList(const std::string& value);

// Text that ParseYaml reads back as the same message.
std::string PrintYaml(const google::protobuf::Message& message);

}  // namespace tally
