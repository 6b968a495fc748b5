#include "data/table/zipped_xml.h"

#include <expat.h>
#include <zip.h>

#include <algorithm>
#include <vector>

#include "common/base/errors.h"

namespace tally {
namespace {

// Workbooks unpack to 5 to 20 times their size.
constexpr uint64_t kMostGrowth = 200;
constexpr uint64_t kAlwaysAllowedBytes = uint64_t{64} << 20;
constexpr uint64_t kMostBytes = uint64_t{4} << 30;
constexpr size_t kMostTextBytes = size_t{1} << 20;

std::string_view LocalName(std::string_view name) { return name.substr(name.find(':') + 1); }

absl::Status Damaged(std::string_view cause) {
  return InputError("this is not a whole .xlsx workbook (", Printable(cause),
                    "); save the table as .xlsx or CSV");
}

// Passes expat's calls on, up to the first error.
struct Parsing {
  XML_Parser parser;
  XmlVisitor& visitor;
  std::string text;
  absl::Status status;

  static Parsing& Of(void* self) { return *static_cast<Parsing*>(self); }

  void Note(const absl::Status& result) {
    text.clear();
    status.Update(result);
    if (!result.ok()) XML_StopParser(parser, XML_FALSE);
  }
  static void OnOpen(void* self, const char* name, const char** attributes) {
    Of(self).Note(Of(self).visitor.Open({LocalName(name), attributes}));
  }
  static void OnClose(void* self, const char* name) {
    if (Of(self).status.ok()) Of(self).Note(Of(self).visitor.Close(LocalName(name), Of(self).text));
  }
  static void OnText(void* self, const char* text, int length) {
    if (Of(self).text.append(text, length).size() <= kMostTextBytes) return;
    Of(self).Note(InputError("a cell passes the limit of ", Bytes(kMostTextBytes), "; shorten it"));
  }
  // Its entities could stand for any amount of text.
  static void OnDoctype(void* self, const char* /*name*/, const char* /*system*/,
                        const char* /*id*/, int /*has_subset*/) {
    Of(self).Note(Damaged("it declares a document type"));
  }
};

}  // namespace

std::string_view Element::operator[](std::string_view attribute) const {
  for (const char** pair = attributes; *pair != nullptr; pair += 2) {
    if (LocalName(pair[0]) == attribute) return pair[1];
  }
  return {};
}

absl::StatusOr<ZippedXml> ZippedXml::Open(std::string_view file) {
  zip_source_t* source = zip_source_buffer_create(file.data(), file.size(), 0, nullptr);
  zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (archive == nullptr) {
    zip_source_free(source);
    return Damaged("it is truncated or damaged");
  }
  ZippedXml parts;
  parts.archive_ = {archive, zip_discard};
  parts.most_bytes_ = std::clamp(kMostGrowth * file.size(), kAlwaysAllowedBytes, kMostBytes);
  return parts;
}

bool ZippedXml::Has(const std::string& part) const {
  return zip_name_locate(archive_.get(), part.c_str(), ZIP_FL_NOCASE) >= 0;
}

absl::Status ZippedXml::CheckSize(uint64_t bytes) const {
  if (bytes <= most_bytes_) return absl::OkStatus();
  return InputError("the workbook unpacks to more than ", Bytes(most_bytes_),
                    ", the limit for a file of its size; save the table as CSV");
}

absl::Status ZippedXml::Read(const std::string& part, XmlVisitor& visitor) {
  zip_stat_t facts;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
      zip_fopen(archive_.get(), part.c_str(), ZIP_FL_NOCASE), zip_fclose);
  if (!member || zip_stat(archive_.get(), part.c_str(), ZIP_FL_NOCASE, &facts) != 0)
    return Damaged("it lacks " + Quoted(part));
  RETURN_IF_ERROR(CheckSize(unpacked_bytes_ + facts.size));

  const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser(
      XML_ParserCreate(nullptr), XML_ParserFree);
  Parsing parsing{parser.get(), visitor};
  XML_SetUserData(parser.get(), &parsing);
  XML_SetElementHandler(parser.get(), Parsing::OnOpen, Parsing::OnClose);
  XML_SetCharacterDataHandler(parser.get(), Parsing::OnText);
  XML_SetStartDoctypeDeclHandler(parser.get(), Parsing::OnDoctype);
  std::vector<char> block(size_t{1} << 16);
  for (int64_t count = 1; count > 0;) {
    count = zip_fread(member.get(), block.data(), block.size());
    if (count < 0) return Damaged(zip_file_strerror(member.get()));
    // The size that it declares may be false.
    RETURN_IF_ERROR(CheckSize(unpacked_bytes_ += count));
    if (XML_Parse(parser.get(), block.data(), count, count == 0) != XML_STATUS_OK) {
      RETURN_IF_ERROR(parsing.status);
      return Damaged(XML_ErrorString(XML_GetErrorCode(parser.get())));
    }
  }
  return absl::OkStatus();
}

}  // namespace tally
