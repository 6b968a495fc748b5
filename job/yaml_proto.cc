#include "job/yaml_proto.h"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "google/protobuf/descriptor.h"
#include "job/yaml_screen.h"
#include "utf8_validity.h"
#include "yaml-cpp/yaml.h"

namespace tally {
namespace {

using ::google::protobuf::Descriptor;
using ::google::protobuf::FieldDescriptor;
using ::google::protobuf::Message;
using ::google::protobuf::Reflection;

std::string Child(std::string_view path, std::string_view key) {
  return absl::StrCat(path, path.empty() ? "" : ".", key);
}

std::string Describe(const YAML::Node& node) {
  if (node.IsScalar()) return absl::StrCat("'", node.Scalar().substr(0, 60), "'");
  if (node.IsNull()) return "nothing";
  return node.IsMap() ? "keys and values" : "a list";
}

absl::StatusOr<const FieldDescriptor*> FindField(const Descriptor& type, std::string_view key) {
  if (const FieldDescriptor* field = type.FindFieldByName(key)) return field;
  std::vector<std::string> keys;
  keys.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) keys.emplace_back(type.field(i)->name());
  return InputError("unknown key '", key.substr(0, 60), "'; ", Suggest(key, keys));
}

// Whether the message is just a choice of one field, which may then be written as its name.
bool IsChoice(const Descriptor& type) {
  return type.real_oneof_decl_count() == 1 &&
         type.oneof_decl(0)->field_count() == type.field_count();
}

// Whether the field is a list of keys with values in YAML, which is written as keys and values.
bool HoldsSettings(const FieldDescriptor& field) {
  return field.message_type() != nullptr && field.message_type()->name() == "Setting";
}

constexpr int kMaxValues = 1'000'000;

// Writes the node without aliases. False if that passes the limits.
bool Emit(const YAML::Node& node, YAML::Emitter& out, int& values, int depth = 0) {
  if (++values > kMaxValues || depth > kMaxYamlDepth) return false;
  const auto emit = [&](const YAML::Node& child) { return Emit(child, out, values, depth + 1); };
  if (node.IsMap()) {
    out << YAML::Flow << YAML::BeginMap;
    for (const auto& entry : node) {
      if (!emit(entry.first) || !emit(entry.second)) return false;
    }
    out << YAML::EndMap;
  } else if (node.IsSequence()) {
    out << YAML::Flow << YAML::BeginSeq;
    for (const YAML::Node& element : node) {
      if (!emit(element)) return false;
    }
    out << YAML::EndSeq;
  } else if (node.IsScalar()) {
    out << node.Scalar();
  } else {
    out << YAML::Null;
  }
  return true;
}

std::optional<std::string> OnOneLine(const YAML::Node& node, int& values) {
  YAML::Emitter out;
  return Emit(node, out, values) ? std::optional<std::string>(out.c_str()) : std::nullopt;
}

absl::StatusOr<int> ParseEnum(const FieldDescriptor& field, const std::string& text) {
  std::vector<std::string> names;
  for (int i = 1; i < field.enum_type()->value_count(); ++i) {  // The first is "unspecified".
    const auto* value = field.enum_type()->value(i);
    if (absl::EqualsIgnoreCase(value->name(), text)) return value->number();
    names.push_back(absl::AsciiStrToLower(value->name()));
  }
  return InputError("unknown value '", text.substr(0, 60), "'; ", Suggest(text, names));
}

template <typename Integer>
absl::StatusOr<Integer> ParseInteger(const YAML::Node& node) {
  Integer value = 0;
  if (absl::SimpleAtoi(node.Scalar(), &value)) return value;
  return InputError("expected a whole number in plain digits",
                    std::is_signed_v<Integer> ? "" : ", 0 or more", ", found ", Describe(node));
}

absl::StatusOr<double> ParseDouble(const YAML::Node& node) {
  double value = 0;
  if (absl::SimpleAtod(node.Scalar(), &value) && std::isfinite(value)) return value;
  return InputError("expected a number such as 0.001 or 1e-3, found ", Describe(node));
}

absl::StatusOr<bool> ParseBool(const YAML::Node& node) {
  bool value = false;
  if (YAML::convert<bool>::decode(node, value)) return value;
  return InputError("expected true or false, found ", Describe(node));
}

// Sets a singular field, or appends to a repeated one.
absl::Status StoreScalar(const YAML::Node& node, Message& message, const FieldDescriptor& field) {
  if (!node.IsScalar()) return InputError("expected a single value, found ", Describe(node));
  const auto store = [&](auto parsed, auto set, auto add) {
    if (parsed.ok()) {
      (message.GetReflection()->*(field.is_repeated() ? add : set))(&message, &field, *parsed);
    }
    return parsed.status();
  };
  using SetString = void (Reflection::*)(Message*, const FieldDescriptor*, std::string) const;
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return store(ParseInteger<int32_t>(node), &Reflection::SetInt32, &Reflection::AddInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return store(ParseInteger<int64_t>(node), &Reflection::SetInt64, &Reflection::AddInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return store(ParseInteger<uint64_t>(node), &Reflection::SetUInt64, &Reflection::AddUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return store(ParseDouble(node), &Reflection::SetDouble, &Reflection::AddDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return store(ParseBool(node), &Reflection::SetBool, &Reflection::AddBool);
    case FieldDescriptor::CPPTYPE_ENUM:
      return store(ParseEnum(field, node.Scalar()), &Reflection::SetEnumValue,
                   &Reflection::AddEnumValue);
    case FieldDescriptor::CPPTYPE_STRING:
      if (!utf8_range::IsStructurallyValid(node.Scalar())) {
        return InputError("this text is not UTF-8; save the file as UTF-8");
      }
      return store(absl::StatusOr<std::string>(node.Scalar()),
                   static_cast<SetString>(&Reflection::SetString), &Reflection::AddString);
    default:
      LOG(FATAL) << "no YAML form for the type of " << field.full_name();
  }
}

// What an editor or a web page may have left in the text, of which the parser's errors say nothing.
std::string_view LikelyCause(std::string_view text) {
  if (absl::StrContains(text, "\n\t")) return "; indent with spaces, not tabs";
  if (absl::StrContains(text, "\u00a0")) return "; replace its non-breaking spaces with plain ones";
  if (absl::StrContains(text, "```")) return "; remove the lines of backticks";
  if (absl::StrContains(text, '*')) return "; put quotes around a pattern that starts with *";
  if (absl::StrContains(text, '\r') && !absl::StrContains(text, '\n')) {
    return "; save it with LF or CRLF line ends";
  }
  return "";
}

class Reader {
 public:
  // `source` is a file, whose lines are worth naming, or a flag.
  Reader(std::string source, bool has_lines, FieldOrigins& origins)
      : source_(std::move(source)), has_lines_(has_lines), origins_(origins) {}

  absl::StatusOr<YAML::Node> Load(const std::string& text) const {
    try {
      if (const std::optional<YAML::Mark> alias = ScreenYaml(text)) {
        return InputError(Origin(*alias), ": written out, the aliases pass the limit of ",
                          Bytes(kMaxAliasBytes), "; repeat less");
      }
      std::vector<YAML::Node> documents = YAML::LoadAll(text);
      std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
      if (documents.size() > 1) {
        return InputError(Origin(documents[1].Mark()), ": a second document; a file holds one job");
      }
      return documents.empty() ? YAML::Node() : documents[0];
    } catch (const YAML::Exception& error) {
      return InputError(Origin(error.mark), ": not valid YAML: ", error.msg, LikelyCause(text));
    }
  }

  absl::Status ReadMessage(const YAML::Node& node, Message& message, const std::string& path) {
    const Descriptor& type = *message.GetDescriptor();
    if (node.IsNull()) return absl::OkStatus();
    if (node.IsScalar() && IsChoice(type)) return ReadEntry(node, YAML::Node(), message, path);
    if (!node.IsMap()) {
      const std::string example = type.field_count() == 0
                                      ? ""
                                      : absl::StrCat(" such as {", type.field(0)->name(), ": ...}");
      return At(node, path,
                InputError("expected keys and values", example, ", found ", Describe(node)));
    }
    std::set<std::string> seen;
    for (const auto& entry : node) {
      if (!seen.insert(entry.first.Scalar()).second) {
        return At(entry.first, path,
                  InputError("'", entry.first.Scalar(), "' is given twice; remove one"));
      }
      RETURN_IF_ERROR(ReadEntry(entry.first, entry.second, message, path));
    }
    return absl::OkStatus();
  }

  // `key` gives the line to report, since an empty value has none of its own.
  absl::Status ReadField(const YAML::Node& key, const YAML::Node& value, Message& message,
                         const FieldDescriptor& field, const std::string& path) {
    origins_[path] = Origin(key.Mark());
    if (HoldsSettings(field)) return ReadSettings(key, value, message, field, path);
    if (!field.is_repeated() || !value.IsSequence()) {
      return ReadValue(key, value, message, field, path);
    }
    int index = 0;
    for (const YAML::Node& element : value) {
      const std::string element_path = absl::StrCat(path, "[", index++, "]");
      origins_[element_path] = Origin(element.Mark());
      RETURN_IF_ERROR(ReadValue(element, element, message, field, element_path));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadSettings(const YAML::Node& key, const YAML::Node& value, Message& message,
                            const FieldDescriptor& field, const std::string& path) {
    if (!value.IsMap() && !value.IsNull()) {
      return At(
          key, path,
          InputError("expected fields of the job with values, such as {optimizer.lr: ...}, found ",
                     Describe(value)));
    }
    for (const auto& entry : value) {
      const std::optional<std::string> text = OnOneLine(entry.second, values_);
      if (!text) return At(entry.first, path, InputError("this value is too large or too deep"));
      Message& setting = *message.GetReflection()->AddMessage(&message, &field);
      RETURN_IF_ERROR(
          ReadValue(entry.first, entry.first, setting, *field.message_type()->field(0), path));
      RETURN_IF_ERROR(ReadValue(entry.first, YAML::Node(*text), setting,
                                *field.message_type()->field(1), path));
    }
    return absl::OkStatus();
  }

  absl::Status ReadEntry(const YAML::Node& key, const YAML::Node& value, Message& message,
                         const std::string& path) {
    const auto field = FindField(*message.GetDescriptor(), key.Scalar());
    if (!field.ok()) return At(key, path, field.status());
    if (const auto* choice = (*field)->real_containing_oneof()) {
      if (const auto* other = message.GetReflection()->GetOneofFieldDescriptor(message, choice)) {
        return At(key, path,
                  InputError("'", (*field)->name(), "' and '", other->name(),
                             "' cannot go together; give one of them here"));
      }
    }
    return ReadField(key, value, message, **field, Child(path, key.Scalar()));
  }

  absl::Status ReadValue(const YAML::Node& key, const YAML::Node& value, Message& message,
                         const FieldDescriptor& field, const std::string& path) {
    if (++values_ > kMaxValues) return At(key, "", InputError("more than ", kMaxValues, " values"));
    if (std::ranges::count(path, '.') > kMaxYamlDepth) {
      return At(key, "", InputError("nested more than ", kMaxYamlDepth, " deep"));
    }
    if (field.message_type() == nullptr) return At(key, path, StoreScalar(value, message, field));
    const Reflection& reflection = *message.GetReflection();
    Message* child = field.is_repeated() ? reflection.AddMessage(&message, &field)
                                         : reflection.MutableMessage(&message, &field);
    return ReadMessage(value, *child, path);
  }

  std::string Origin(const YAML::Mark& mark) const {
    return has_lines_ && !mark.is_null() ? absl::StrCat(source_, ":", mark.line + 1) : source_;
  }

  absl::Status At(const YAML::Node& node, std::string_view path, const absl::Status& error) const {
    if (error.ok()) return error;
    return Prefixed(Origin(node.Mark()), path.empty() ? error : Prefixed(path, error));
  }

  std::string source_;
  bool has_lines_;
  FieldOrigins& origins_;
  int values_ = 0;
};

// A field of some message within the root, and its path from there.
struct Place {
  Message* message;
  const FieldDescriptor* field;
  std::string path;
};

absl::StatusOr<Place> FindPlace(Message& root, std::string_view key) {
  const std::vector<std::string> words =
      absl::StrSplit(absl::StrReplaceAll(key, {{"[", "."}, {"]", ""}}), '.');
  Place place{&root, nullptr, ""};
  for (size_t i = 0;; ++i) {
    ASSIGN_OR_RETURN(place.field, FindField(*place.message->GetDescriptor(), words[i]));
    place.path = Child(place.path, words[i]);
    if (i + 1 == words.size()) return place;
    if (place.field->message_type() == nullptr) {
      return InputError("set ", place.path, " as a whole");
    }

    const Reflection& reflection = *place.message->GetReflection();
    if (!place.field->is_repeated()) {
      place.message = reflection.MutableMessage(place.message, place.field);
      continue;
    }
    const int size = reflection.FieldSize(*place.message, place.field);
    int index = 0;
    ++i;
    if (!absl::SimpleAtoi(words[i], &index) || index < 0 || index >= size ||
        i + 1 == words.size()) {
      return InputError("expected ", place.path, "[INDEX].KEY, with an index from 0 to ", size - 1);
    }
    place.message = reflection.MutableRepeatedMessage(place.message, place.field, index);
    absl::StrAppend(&place.path, "[", index, "]");
  }
}

std::string Shortest(double value) {
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  // YAML 1.1 readers take "1e-05" for a word.
  if (!absl::StrContains(text, '.')) absl::StrReplaceAll({{"e", ".0e"}}, &text);
  return text;
}

void PrintMessage(const Message& message, YAML::Emitter& out);

// `index` is ignored for a singular field.
void PrintValue(const Message& message, const FieldDescriptor& field, int index,
                YAML::Emitter& out) {
  const Reflection& reflection = *message.GetReflection();
  const auto get = [&](auto singular, auto repeated) -> decltype(auto) {
    return field.is_repeated() ? (reflection.*repeated)(message, &field, index)
                               : (reflection.*singular)(message, &field);
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      out << get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32);
      break;
    case FieldDescriptor::CPPTYPE_INT64:
      out << get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64);
      break;
    case FieldDescriptor::CPPTYPE_UINT64:
      out << get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64);
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      out << Shortest(get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble));
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      out << get(&Reflection::GetBool, &Reflection::GetRepeatedBool);
      break;
    case FieldDescriptor::CPPTYPE_ENUM:
      out << absl::AsciiStrToLower(get(&Reflection::GetEnum, &Reflection::GetRepeatedEnum)->name());
      break;
    case FieldDescriptor::CPPTYPE_STRING:
      out << get(&Reflection::GetString, &Reflection::GetRepeatedString);
      break;
    case FieldDescriptor::CPPTYPE_MESSAGE:
      PrintMessage(field.is_repeated() ? reflection.GetRepeatedMessage(message, &field, index)
                                       : reflection.GetMessage(message, &field),
                   out);
      break;
    default:
      LOG(FATAL) << "no YAML form for the type of " << field.full_name();
  }
}

void PrintSettings(const Message& message, const FieldDescriptor& field, YAML::Emitter& out) {
  out << YAML::Block << YAML::BeginMap;
  for (const Message& setting :
       message.GetReflection()->GetRepeatedFieldRef<Message>(message, &field)) {
    const auto text = [&](int i) {
      return setting.GetReflection()->GetString(setting, field.message_type()->field(i));
    };
    int values = 0;
    out << text(0);
    Emit(YAML::Load(text(1)), out, values);
  }
  out << YAML::EndMap;
}

void PrintMessage(const Message& message, YAML::Emitter& out) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  const auto is_message = [](const FieldDescriptor* field) {
    return field->message_type() != nullptr;
  };
  if (IsChoice(*message.GetDescriptor()) && fields.size() == 1 && is_message(fields[0]) &&
      fields[0]->message_type()->field_count() == 0) {
    out << std::string(fields[0]->name());
    return;
  }
  out << (std::ranges::any_of(fields, is_message) ? YAML::Block : YAML::Flow) << YAML::BeginMap;
  for (const FieldDescriptor* field : fields) {
    out << YAML::Key << std::string(field->name()) << YAML::Value;
    // Programs that read a stored job expect a lone target to be no list.
    if (!field->is_repeated() ||
        (field->name() == "target" && message.GetReflection()->FieldSize(message, field) == 1)) {
      PrintValue(message, *field, 0, out);
      continue;
    }
    if (HoldsSettings(*field)) {
      PrintSettings(message, *field, out);
      continue;
    }
    out << (is_message(field) ? YAML::Block : YAML::Flow) << YAML::BeginSeq;
    for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
      PrintValue(message, *field, i, out);
    }
    out << YAML::EndSeq;
  }
  out << YAML::EndMap;
}

}  // namespace

absl::Status ParseYaml(const std::string& text, std::string_view file_name, Message& message,
                       FieldOrigins& origins) {
  Reader reader(std::string(file_name), /*has_lines=*/true, origins);
  ASSIGN_OR_RETURN(const YAML::Node root, reader.Load(text));
  return reader.ReadMessage(root, message, "");
}

std::optional<std::vector<std::string>> SplitYamlList(const std::string& value) {
  FieldOrigins unused;
  const absl::StatusOr<YAML::Node> list = Reader("", /*has_lines=*/false, unused).Load(value);
  if (!list.ok() || !list->IsSequence()) return std::nullopt;
  std::vector<std::string> elements;
  int values = 0;
  for (const YAML::Node& element : *list) {
    std::optional<std::string> text = OnOneLine(element, values);
    if (!text) return std::nullopt;
    elements.push_back(*std::move(text));
  }
  return elements;
}

absl::Status AssignYaml(std::string_view assignment, Message& message, FieldOrigins& origins,
                        std::string_view prefix) {
  // Every value keeps a copy, as its origin.
  static constexpr size_t kMaxShown = 200;
  const std::string flag = absl::StrCat(prefix, assignment.substr(0, kMaxShown),
                                        assignment.size() > kMaxShown ? "..." : "");
  const size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) {
    return InputError(flag, ": expected KEY=VALUE, such as optimizer.lr=0.01");
  }
  const absl::StatusOr<Place> place = FindPlace(message, assignment.substr(0, equals));
  if (!place.ok()) return Prefixed(flag, place.status());

  Reader reader(flag, /*has_lines=*/false, origins);
  ASSIGN_OR_RETURN(const YAML::Node value, reader.Load(std::string(assignment.substr(equals + 1))));
  place->message->GetReflection()->ClearField(place->message, place->field);
  std::erase_if(origins, [&](const auto& origin) {
    return origin.first.starts_with(place->path + ".") ||
           origin.first.starts_with(place->path + "[");
  });
  origins[place->path] = flag;
  if (value.IsNull()) return absl::OkStatus();
  return reader.ReadField(value, value, *place->message, *place->field, place->path);
}

std::string PrintYaml(const Message& message) {
  YAML::Emitter out;
  PrintMessage(message, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace tally
