#include "common/base/json.h"

#include <map>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "common/base/errors.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/reflection.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

using ::google::protobuf::Descriptor;
using ::google::protobuf::FieldDescriptor;
using ::google::protobuf::Message;

Json ForScripts(const Json& printed, const Descriptor& type);

// One value of a field.
Json ForScripts(const Json& printed, const FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ForScripts(printed, *field.message_type());
    case FieldDescriptor::CPPTYPE_ENUM:
      return printed.is_string() ? Json(absl::AsciiStrToLower(printed.get<std::string>()))
                                 : printed;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return printed.is_number() ? Json(printed.get<double>()) : Json();
    default:
      return printed;
  }
}

// Also puts fields in the schema's order, and a map's keys in that of the alphabet.
Json ForScripts(const Json& printed, const Descriptor& type) {
  Json object = Json::object();
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    const std::string name(field.name());
    const auto value = printed.find(name);
    if (value == printed.end()) {
      object[name] = nullptr;
    } else if (field.is_map()) {
      std::map<std::string, Json> sorted;
      for (const auto& [key, each] : value->items())
        sorted[key] = ForScripts(each, *field.message_type()->map_value());
      if (!sorted.empty()) object[name] = sorted;
    } else if (field.is_repeated()) {
      Json& list = object[name] = Json::array();
      for (const Json& each : *value) list.push_back(ForScripts(each, field));
    } else {
      object[name] = ForScripts(*value, field);
    }
  }
  return object;
}

void FindUnknownFields(const Json& object, const Descriptor& type, const std::string& path,
                       std::set<std::string>& unknown) {
  if (!object.is_object()) return;
  for (const auto& [key, value] : object.items()) {
    const FieldDescriptor* field = type.FindFieldByName(key);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(key);
    if (field == nullptr) {
      unknown.insert(path + key);
      continue;
    }
    const Descriptor* inner =
        (field->is_map() ? field->message_type()->map_value() : field)->message_type();
    if (inner == nullptr) continue;
    const std::string within = path + key + ".";
    if (field->is_repeated()) {
      for (const Json& each : value) FindUnknownFields(each, *inner, within, unknown);
    } else {
      FindUnknownFields(value, *inner, within, unknown);
    }
  }
}

}  // namespace

Json ToJson(const Message& message) {
  std::string printed;
  CHECK_OK(
      google::protobuf::json::MessageToJsonString(message, &printed,
                                                  {.always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  return ForScripts(Json::parse(printed), *message.GetDescriptor());
}

absl::Status FromJson(const std::string& text, Message& message, std::set<std::string>* unknown) {
  const auto parse = [&](bool ignore_unknown) {
    message.Clear();
    return google::protobuf::json::JsonStringToMessage(
        text, &message,
        {.ignore_unknown_fields = ignore_unknown, .case_insensitive_enum_parsing = true});
  };
  if (unknown == nullptr) return parse(true);
  if (parse(false).ok()) return absl::OkStatus();
  RETURN_IF_ERROR(parse(true));
  FindUnknownFields(Json::parse(text, nullptr, /*allow_exceptions=*/false),
                    *message.GetDescriptor(), "", *unknown);
  return absl::OkStatus();
}

std::string JsonLine(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

std::string JsonText(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tally
