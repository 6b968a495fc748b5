#include "common/base/json.h"

#include <map>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/reflection.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

using ::google::protobuf::FieldDescriptor;
using ::google::protobuf::Message;

Json FieldToJson(const Message& message, const FieldDescriptor& field) {
  const auto& reflection = *message.GetReflection();
  if (field.is_map()) {
    std::map<std::string, Json> sorted;
    for (const Message& entry : reflection.GetRepeatedFieldRef<Message>(message, &field)) {
      const Json pair = ToJson(entry);
      sorted[pair["key"]] = pair["value"];
    }
    return sorted;
  }
  if (field.is_repeated()) {
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      const auto strings = reflection.GetRepeatedFieldRef<std::string>(message, &field);
      return std::vector<std::string>(strings.begin(), strings.end());
    }
    Json list = Json::array();
    for (const Message& element : reflection.GetRepeatedFieldRef<Message>(message, &field)) {
      list.push_back(ToJson(element));
    }
    return list;
  }
  if (field.has_presence() && !message.GetDescriptor()->options().map_entry() &&
      !reflection.HasField(message, &field))
    return nullptr;
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return reflection.GetInt32(message, &field);
    case FieldDescriptor::CPPTYPE_INT64:
      return reflection.GetInt64(message, &field);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return reflection.GetDouble(message, &field);
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.GetBool(message, &field);
    case FieldDescriptor::CPPTYPE_STRING:
      return reflection.GetString(message, &field);
    case FieldDescriptor::CPPTYPE_ENUM:
      return absl::AsciiStrToLower(reflection.GetEnum(message, &field)->name());
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(reflection.GetMessage(message, &field));
    default:
      LOG(FATAL) << "no JSON form for the type of " << field.full_name();
  }
}

}  // namespace

Json ToJson(const Message& message) {
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor& field = *message.GetDescriptor()->field(i);
    if (field.is_map() && message.GetReflection()->FieldSize(message, &field) == 0) continue;
    object[std::string(field.name())] = FieldToJson(message, field);
  }
  return object;
}

absl::Status FromJson(const std::string& text, Message& message) {
  return google::protobuf::json::JsonStringToMessage(
      text, &message, {.ignore_unknown_fields = true, .case_insensitive_enum_parsing = true});
}

std::string JsonLine(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

std::string JsonText(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tally
