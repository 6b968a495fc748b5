#include "data/table/ids.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "data/table/cell.h"

namespace tally {
namespace {

bool IsEnclosed(std::string_view text, std::string_view ends) {
  return text.size() >= 2 && text.front() == ends.front() && text.back() == ends.back();
}

bool IsInBrackets(std::string_view cell) {
  return IsEnclosed(cell, "[]") || IsEnclosed(cell, "{}");
}

std::string_view Inside(std::string_view text) { return text.substr(1, text.size() - 2); }

absl::StatusOr<std::string> Spelling(std::string_view id) {
  // R writes 100000 as 1e+05. A spreadsheet writes a long number as 1.23457E+11, and digits are
  // lost.
  if (const size_t sign = id.find('+'); sign != std::string_view::npos && sign > 1) {
    std::string dotted(id);
    std::ranges::replace(dotted, ',', '.');
    if (double number = 0; absl::SimpleAtod(dotted, &number)) {
      if (const auto digits = DigitsOfWholeNumber(NumberText(number));
          digits && id[sign - 1] == 'e' && number == std::floor(number)) {
        return *digits;
      }
      return InputError(Quoted(id),
                        " is an id that has been rounded as a number; save the column as text, "
                        "from data that still has every digit");
    }
  }
  // pandas adds decimals once a column has a blank, and spreadsheets group digits.
  if (const auto digits = DigitsOfWholeNumber(id)) return *digits;
  // Spreadsheets change the case of these two.
  for (const char* truth : {"true", "false"}) {
    if (absl::EqualsIgnoreCase(id, truth)) return truth;
  }
  return Composed(id);
}

absl::Status AppendKey(std::string_view id, std::vector<Key>& keys) {
  ASSIGN_OR_RETURN(const std::string text, Spelling(id));
  keys.push_back(KeyOfText(text));
  return absl::OkStatus();
}

}  // namespace

absl::Status AppendKeys(std::string_view cell, std::string_view separator, std::vector<Key>& keys) {
  if (separator.empty()) return AppendKey(cell, keys);
  const bool is_literal = IsInBrackets(cell);
  const std::string_view list = is_literal ? Inside(cell) : cell;
  for (std::string_view id : absl::StrSplit(list, separator, absl::SkipWhitespace())) {
    id = absl::StripAsciiWhitespace(id);
    const bool is_quoted = is_literal && (IsEnclosed(id, "'") || IsEnclosed(id, "\""));
    RETURN_IF_ERROR(AppendKey(is_quoted ? Inside(id) : id, keys));
  }
  return absl::OkStatus();
}

void SeparatorDetector::See(std::string_view cell) {
  sees_brackets_ = sees_brackets_ || IsInBrackets(cell);
  for (size_t i = 0; i < first_; ++i) {
    if (absl::StrContains(cell, kSeparators[i])) first_ = i;
  }
}

}  // namespace tally
