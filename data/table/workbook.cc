#include "data/table/workbook.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/civil_time.h"
#include "common/base/errors.h"
#include "data/table/cell.h"
#include "data/table/csv.h"
#include "data/table/zipped_xml.h"

// The format is ECMA-376, part 1, section 18.
namespace tally {
namespace {

int64_t WholeOr(std::string_view text, int64_t otherwise) {
  int32_t number = 0;
  return absl::SimpleAtoi(text, &number) ? number : otherwise;
}

// Where the parts are that one part refers to.
struct Links final : XmlVisitor {
  static absl::StatusOr<Links> Of(ZippedXml& parts, const std::filesystem::path& part) {
    Links links;
    links.folder = part.parent_path();
    RETURN_IF_ERROR(parts.Read(links.folder / "_rels" / (part.filename() += ".rels"), links));
    return links;
  }

  absl::Status Open(const Element& element) override {
    const std::string part = (folder / element["Target"]).lexically_normal().relative_path();
    const std::string_view kind = element["Type"].substr(element["Type"].rfind('/') + 1);
    by_kind.emplace(kind, part);
    if (kind == "worksheet") sheets.emplace(element["Id"], part);
    return absl::OkStatus();
  }

  std::filesystem::path folder;
  std::map<std::string, std::string> by_kind;
  std::map<std::string, std::string> sheets;  // By id.
};

struct Book final : XmlVisitor {
  struct Sheet {
    std::string name;
    std::string id;
    bool is_hidden;
  };

  absl::Status Open(const Element& element) override {
    if (element.name == "sheet") {
      sheets.push_back({std::string(element["name"]), std::string(element["id"]),
                        absl::StrContainsIgnoreCase(element["state"], "hidden")});
    }
    if (element.name == "workbookPr")
      counts_from_1904 |= element["date1904"] == "1" || element["date1904"] == "true";
    return absl::OkStatus();
  }

  absl::StatusOr<Sheet> Choose(std::string_view name, std::string_view usual) const {
    std::vector<std::string> names;
    for (const Sheet& sheet : sheets) {
      if (absl::EqualsIgnoreCase(sheet.name, name.empty() ? usual : name)) return sheet;
      names.push_back(sheet.name.substr(0, 100));
    }
    if (!name.empty())
      return InputError("there is no sheet ", Quoted(name), "; ", Printable(Suggest(name, names)));
    const auto shown = std::ranges::find(sheets, false, &Sheet::is_hidden);
    if (shown != sheets.end()) return *shown;
    return InputError("this is no workbook with a sheet of cells; save the table as .xlsx or CSV");
  }

  std::vector<Sheet> sheets;
  bool counts_from_1904 = false;
};

// Only its style says that a number is a date.
struct Styles final : XmlVisitor {
  // A time of day or a duration has no year and no day, and stays a number.
  static bool ShowsDate(std::string_view format) {
    for (size_t at = 0; at < format.size(); ++at) {
      const char c = absl::ascii_tolower(format[at]);
      if (c == 'y' || c == 'd') return true;
      if (c == '\\' || c == '_' || c == '*') ++at;
      if (c == '"' || c == '[')
        at = std::min(format.find(c == '[' ? ']' : c, at + 1), format.size());
    }
    return false;
  }

  absl::Status Open(const Element& element) override {
    const int64_t format = WholeOr(element["numFmtId"], 0);
    if (element.name == "cellXfs") in_cell_styles = true;
    if (element.name == "numFmt") date_formats.erase(format);
    if (element.name == "numFmt" && ShowsDate(element["formatCode"])) date_formats.insert(format);
    if (element.name == "xf" && in_cell_styles) is_date.push_back(date_formats.contains(format));
    return absl::OkStatus();
  }

  // At first, those that are built in.
  std::set<int64_t> date_formats = {14, 15, 16, 17, 22, 27, 28, 29, 30, 31, 36, 50, 51, 54, 57, 58};
  bool in_cell_styles = false;
  std::vector<bool> is_date;  // By style.
};

// Joins the runs of a string, but for those that tell how to pronounce it.
class StringVisitor : public XmlVisitor {
 public:
  absl::Status Open(const Element& element) override {
    is_phonetic_ |= element.name == "rPh";
    return absl::OkStatus();
  }
  absl::Status Close(std::string_view name, std::string_view text) override {
    if (name == "rPh") is_phonetic_ = false;
    if (name == "t" && !is_phonetic_) string_ += text;
    return absl::OkStatus();
  }

 protected:
  std::string TakeString() { return std::exchange(string_, {}); }

 private:
  std::string string_;
  bool is_phonetic_ = false;
};

struct SharedStrings final : StringVisitor {
  absl::Status Close(std::string_view name, std::string_view text) override {
    if (name == "si") all.push_back(TakeString());
    return StringVisitor::Close(name, text);
  }

  std::vector<std::string> all;
};

std::string InQuotes(std::string_view text) {
  if (text.empty()) return "";
  return absl::StrCat(
      "\"", absl::StrReplaceAll(text, {{"\"", "\"\""}, {"_x000D_", "\r"}, {"_x005F_", "_"}}), "\"");
}

std::string DateText(double days, bool counts_from_1904) {
  // Spreadsheets count 29 February 1900, which never was.
  const absl::CivilSecond start =
      counts_from_1904 ? absl::CivilDay(1904, 1, 1) : absl::CivilDay(1899, 12, days < 60 ? 31 : 30);
  const std::string text = absl::FormatCivilTime(start + std::llround(days * 24 * 60 * 60));
  return absl::StrReplaceAll(text, {{"T00:00:00", ""}, {"T", " "}});
}

class SheetVisitor final : public StringVisitor {
 public:
  SheetVisitor(const ZippedXml& parts, const Book& book, const Styles& styles,
               const SharedStrings& strings)
      : parts_(parts), book_(book), styles_(styles), strings_(strings) {}

  absl::Status Open(const Element& element) override {
    if (element.name == "row") {
      row_ = WholeOr(element["r"], row_ + 1);
      column_ = -1;
    } else if (element.name == "c") {
      int64_t letters = 0;
      for (const char c : element["r"].substr(0, 4))
        letters = absl::ascii_isupper(c) ? letters * 26 + (c - 'A' + 1) : letters;
      column_ = letters > 0 ? letters - 1 : column_ + 1;
      cell_ = {std::string(element["t"]), WholeOr(element["s"], 0)};
    }
    cell_.has_formula |= element.name == "f";
    return StringVisitor::Open(element);
  }

  absl::Status Close(std::string_view name, std::string_view text) override {
    if (name == "v") cell_.value = text;
    if (name != "c") return StringVisitor::Close(name, text);
    ASSIGN_OR_RETURN(const std::string cell, CellText());
    return cell.empty() ? absl::OkStatus() : Add(cell);
  }

  // Every row gets a cell for each column from the first that is used to the last.
  absl::StatusOr<std::string> Csv() const {
    RETURN_IF_ERROR(parts_.CheckSize(text_.size() + lines_.size() * last_column_));
    std::string csv;
    for (int64_t row = 1; const Line& line : lines_) {
      csv.append(line.row - std::exchange(row, line.row), '\n');
      csv.append(text_, line.start + first_column_, line.end - line.start - first_column_);
      csv.append(last_column_ - line.last_column, ',');
    }
    return csv;
  }

 private:
  static constexpr int64_t kMostRows = int64_t{1} << 24;

  struct Cell {
    std::string type;
    int64_t style = 0;
    bool has_formula = false;
    std::string value;
  };
  struct Line {
    int64_t row;
    size_t start;  // In `text_`.
    size_t end;
    int64_t last_column;
  };

  absl::Status Wrong(std::string_view how) const {
    return InputError("line ", row_, ", column ", column_ + 1, ": ", how);
  }

  absl::StatusOr<std::string> CellText() {
    if (cell_.type == "inlineStr") return InQuotes(TakeString());
    if (cell_.type == "str") return InQuotes(cell_.value);
    if (cell_.value.empty() && cell_.has_formula) {
      return Wrong(
          "the formula has no saved result; open the workbook in a spreadsheet, and save it");
    }
    if (cell_.value.empty() || cell_.value == "#N/A") return cell_.value;
    if (cell_.type == "b") return cell_.value == "1" || cell_.value == "true" ? "TRUE" : "FALSE";
    if (cell_.type == "s") {
      const size_t index = WholeOr(cell_.value, -1);
      if (index < strings_.all.size()) return InQuotes(strings_.all[index]);
      return Wrong("the workbook is damaged; save it again");
    }
    double number = 0;
    if (!absl::SimpleAtod(cell_.value, &number)) return InQuotes(cell_.value);
    static constexpr double kYear10000 = 2'958'466;
    const size_t style = cell_.style;
    const bool is_date = style < styles_.is_date.size() && styles_.is_date[style];
    return is_date && number >= 0 && number < kYear10000 ? DateText(number, book_.counts_from_1904)
                                                         : NumberText(number);
  }

  absl::Status Add(std::string_view cell) {
    const bool starts_row = lines_.empty() || row_ != lines_.back().row;
    if (column_ >= static_cast<int64_t>(CsvReader::kMaxCells) || row_ > kMostRows) {
      return Wrong(absl::StrCat("it passes the limit of ", Grouped(CsvReader::kMaxCells),
                                " columns, or of ", Grouped(kMostRows), " rows"));
    }
    if (row_ < (lines_.empty() ? 1 : lines_.back().row) ||
        column_ <= (starts_row ? -1 : lines_.back().last_column)) {
      return Wrong("the workbook's cells are out of order; save it again");
    }
    if (starts_row) lines_.push_back({row_, text_.size()});
    Line& line = lines_.back();
    text_.append(column_ - std::exchange(line.last_column, column_), ',').append(cell);
    line.end = text_.size();
    first_column_ = std::min(first_column_, column_);
    last_column_ = std::max(last_column_, column_);
    // Many cells may refer to one long string.
    return parts_.CheckSize(text_.size());
  }

  const ZippedXml& parts_;
  const Book& book_;
  const Styles& styles_;
  const SharedStrings& strings_;
  int64_t row_ = 0;      // From 1.
  int64_t column_ = -1;  // From 0.
  Cell cell_;
  std::string text_;
  std::vector<Line> lines_;
  int64_t first_column_ = CsvReader::kMaxCells;
  int64_t last_column_ = 0;
};

}  // namespace

absl::StatusOr<Text> ReadWorkbook(std::string_view file, std::string_view sheet,
                                  std::string_view usual_sheet) {
  ASSIGN_OR_RETURN(ZippedXml parts, ZippedXml::Open(file));
  ASSIGN_OR_RETURN(Links root, Links::Of(parts, ""));
  Book book;
  RETURN_IF_ERROR(parts.Read(root.by_kind["officeDocument"], book));
  ASSIGN_OR_RETURN(Links links, Links::Of(parts, root.by_kind["officeDocument"]));
  // Such a sheet holds a chart.
  std::erase_if(book.sheets, [&](const auto& each) { return !links.sheets.contains(each.id); });
  ASSIGN_OR_RETURN(const Book::Sheet chosen, book.Choose(sheet, usual_sheet));

  Styles styles;
  if (const std::string& part = links.by_kind["styles"]; parts.Has(part))
    RETURN_IF_ERROR(parts.Read(part, styles));
  SharedStrings strings;
  if (const std::string& part = links.by_kind["sharedStrings"]; parts.Has(part))
    RETURN_IF_ERROR(parts.Read(part, strings));
  SheetVisitor cells(parts, book, styles, strings);
  RETURN_IF_ERROR(parts.Read(links.sheets[chosen.id], cells));
  ASSIGN_OR_RETURN(std::string csv, cells.Csv());

  Text text{.converted = std::make_shared<const std::string>(std::move(csv)),
            .origin = "sheet " + Quoted(chosen.name),
            .is_sheet = true};
  if (book.sheets.size() > 1) absl::StrAppend(&text.origin, " of ", book.sheets.size());
  text.utf8 = *text.converted;
  return text;
}

}  // namespace tally
