#include "data/table/csv.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"

namespace tally {

std::string_view Trimmed(std::string_view text) {
  if (text.empty() || (absl::ascii_isgraph(text.front()) && absl::ascii_isgraph(text.back())))
    return text;
  for (size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    text = absl::StripAsciiWhitespace(text);
    for (const std::string_view space : {"\u00a0", "\u202f", "\u200b", "\ufeff"}) {
      absl::ConsumePrefix(&text, space);
      absl::ConsumeSuffix(&text, space);
    }
  }
  return text;
}

int64_t Row::UsedWidth() const {
  return cells.rend() -
         std::find_if_not(cells.rbegin(), cells.rend(), std::mem_fn(&std::string::empty));
}

absl::StatusOr<bool> CsvReader::Next(Row& row) {
  while (!rest_.empty()) {
    RETURN_IF_ERROR(ReadRow(row));
    if (!std::ranges::all_of(row.cells, &std::string::empty)) return true;
  }
  return false;
}

absl::Status CsvReader::ReadRow(Row& row) {
  row.line = line_;
  row.cells.clear();
  row.quoted.clear();
  std::string_view text = rest_.substr(0, kMaxRowBytes);
  const std::string_view beyond = rest_.substr(text.size());
  const auto is_end = [&](char c) { return c == delimiter_ || c == '\n' || c == '\r'; };
  do {
    if (row.cells.size() == kMaxCells) {
      passed_limit_ = true;
      return InputError("line ", row.line, " passes the limit of ", Grouped(kMaxCells),
                        " columns; save so wide a table as NPY arrays");
    }
    std::string& cell = row.cells.emplace_back();
    while (text.starts_with(' ')) text.remove_prefix(1);
    // Spreadsheets are kept from changing a cell by writing it as ="007".
    const bool quoted = absl::ConsumePrefix(&text, "\"") || absl::ConsumePrefix(&text, "=\"");
    const bool closed = !quoted || TakeQuoted(text, cell);
    if (!closed && !beyond.empty()) break;
    const std::string_view plain(text.begin(), std::ranges::find_if(text, is_end));
    if (!closed || (quoted && !Trimmed(plain).empty())) {
      return InputError("line ", row.line, ", column ", row.cells.size(),
                        ": the quote that starts this cell does not end with it; close it, and "
                        "double any quote inside");
    }
    text.remove_prefix(plain.size());
    cell = std::string(Trimmed(quoted ? cell : plain));
    row.quoted.push_back(quoted);
    while (delimiter_ == ' ' && text.starts_with(' ') && (text.size() == 1 || is_end(text[1])))
      text.remove_prefix(1);
  } while (absl::ConsumePrefix(&text, std::string_view(&delimiter_, 1)));
  if (!TakeLineEnd(text) && !beyond.empty()) {
    passed_limit_ = true;
    return InputError("line ", row.line, " passes the limit of ", Bytes(kMaxRowBytes),
                      " for a row; shorten its cells, or close a quote that is open");
  }
  if (is_sheet_) line_ = row.line + 1;
  rest_ = rest_.substr(rest_.size() - beyond.size() - text.size());
  return absl::OkStatus();
}

bool CsvReader::TakeQuoted(std::string_view& text, std::string& cell) {
  while (!text.empty()) {
    if (TakeLineEnd(text)) {
      cell += '\n';
    } else if (text[0] == '"' && !text.starts_with("\"\"")) {
      text.remove_prefix(1);
      return true;
    } else {
      cell += text[0];
      text.remove_prefix(text[0] == '"' ? 2 : 1);
    }
  }
  return false;
}

bool CsvReader::TakeLineEnd(std::string_view& text) {
  const bool ends = absl::ConsumePrefix(&text, "\r\n") || absl::ConsumePrefix(&text, "\n") ||
                    absl::ConsumePrefix(&text, "\r");
  line_ += ends ? 1 : 0;
  return ends;
}

std::string CsvCell(std::string_view text) {
  std::string cell = Printable(text);
  const std::string_view start = Trimmed(cell);
  double number = 0;
  const bool is_number = absl::SimpleAtod(cell, &number) && std::isfinite(number);
  if (!start.empty() && absl::StrContains("=+-@", start[0]) && !is_number) cell.insert(0, "'");
  // Some spreadsheets would split it at a semicolon, and find a formula after that.
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

}  // namespace tally
