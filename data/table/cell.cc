#include "data/table/cell.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "data/table/csv.h"

namespace tally {
namespace {

using Words = std::initializer_list<std::string_view>;

bool IsOneOf(std::string_view cell, Words words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return absl::EqualsIgnoreCase(cell, word); });
}

// These return what they have taken from the text, if anything.

std::string_view TakeFirst(std::string_view& text, Words words) {
  for (const std::string_view word : words) {
    if (absl::ConsumePrefix(&text, word)) return word;
  }
  return {};
}

std::string_view TakeDigits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, absl::ascii_isdigit));
  text.remove_prefix(digits.size());
  return digits;
}

bool TakeCurrency(std::string_view& text) {
  text = Trimmed(text);
  const bool found = !TakeFirst(text, {"$", "€", "£", "¥", "₹"}).empty();
  text = Trimmed(text);
  return found;
}

// Whether it is a minus.
std::optional<bool> TakeSign(std::string_view& text) {
  const std::string_view sign = TakeFirst(text, {"+", "-", "\u2212"});
  return sign.empty() ? std::nullopt : std::optional(sign != "+");
}

// The digits before the decimals. Groups have three, or in India two before the last.
std::optional<std::string> TakeWhole(std::string_view& text, char mark) {
  std::string whole(TakeDigits(text));
  const bool may_group = !whole.empty() && whole.size() <= 3 && whole[0] != '0';
  std::string_view first_separator;
  size_t last_group = 3;
  for (std::string_view rest = text; may_group; text = rest) {
    const std::string_view separator =
        TakeFirst(rest, {mark == '.' ? "," : ".", " ", "\u00a0", "\u202f", "'", "\u2019"});
    const std::string_view group = TakeDigits(rest);
    if (separator.empty() || group.empty()) break;
    if (first_separator.empty()) first_separator = separator;
    last_group = group.size();
    if (separator != first_separator || last_group < (separator == "," ? 2 : 3) || last_group > 3)
      return std::nullopt;
    whole += group;
  }
  return last_group == 3 ? std::optional(whole) : std::nullopt;
}

std::optional<int> TakeExponent(std::string_view& text) {
  if (TakeFirst(text, {"e", "E"}).empty()) return 0;
  const bool negative = TakeSign(text).value_or(false);
  const std::string_view digits = TakeDigits(text);
  int exponent = 0;
  if (digits.size() > 4 || !absl::SimpleAtoi(digits, &exponent)) return std::nullopt;
  return negative ? -exponent : exponent;
}

// Nearly every number of a large table is as plain as -12.5.
std::optional<double> ParsePlainNumber(std::string_view cell) {
  if (cell.empty() || !absl::ascii_isdigit(cell.back())) return std::nullopt;
  double number = 0;
  const auto [end, error] =
      std::from_chars(cell.begin(), cell.end(), number, std::chars_format::fixed);
  const bool is_plain = end == cell.end() && error == std::errc() &&
                        std::abs(number) <= std::numeric_limits<float>::max();
  return is_plain ? std::optional(number + 0.0) : std::nullopt;  // Without a sign for zero.
}

}  // namespace

bool IsBlank(std::string_view cell) {
  return IsOneOf(cell, {"", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "\\N"});
}

bool IsBlankNumber(std::string_view cell) {
  return IsBlank(cell) || IsOneOf(cell, {"?", "-", "\u2013", "\u2014", ".", "None"});
}

std::optional<double> ParseNumber(std::string_view cell, char mark) {
  if (const auto plain = mark == '.' ? ParsePlainNumber(cell) : std::nullopt) return plain;
  bool has_currency = TakeCurrency(cell);
  const bool is_bracketed = cell.starts_with('(') && cell.ends_with(')');
  if (is_bracketed) cell = cell.substr(1, cell.size() - 2);
  const bool negative =
      is_bracketed || absl::ConsumeSuffix(&cell, "-") || TakeSign(cell).value_or(false);
  has_currency = has_currency || TakeCurrency(cell);

  const std::optional<std::string> whole = TakeWhole(cell, mark);
  const std::string_view decimals = absl::ConsumePrefix(&cell, {&mark, 1}) ? TakeDigits(cell) : "";
  std::optional<int> exponent = TakeExponent(cell);
  if (!whole || (whole->empty() && decimals.empty()) || !exponent) return std::nullopt;
  if (!has_currency && !TakeCurrency(cell) && absl::ConsumePrefix(&cell, "%")) *exponent -= 2;

  // One rounding, so that every way to write a number gives the same bits.
  double number = 0;
  if (!cell.empty() ||
      !absl::SimpleAtod(absl::StrCat("0", *whole, ".", decimals, "0e", *exponent), &number) ||
      number > std::numeric_limits<float>::max()) {
    return std::nullopt;
  }
  return negative ? 0 - number : number;
}

bool IsNumber(std::string_view cell) { return ParseNumber(cell, '.') || ParseNumber(cell, ','); }

std::optional<std::string> DigitsOfWholeNumber(std::string_view cell) {
  const char* sign = absl::ConsumePrefix(&cell, "-") ? "-" : "";
  for (const char mark : {'.', ','}) {
    std::string_view rest = cell;
    const std::string whole = TakeWhole(rest, mark).value_or("");
    const bool ends = rest.empty() || (rest[0] == mark && IsOneOf(rest.substr(1), {"0", "00"}));
    if (!whole.empty() && ends) return sign + whole;
  }
  return std::nullopt;
}

std::string Composed(std::string_view cell) {
  // An accent, the letters that take it, and what they become.
  static constexpr std::array<std::array<std::string_view, 3>, 8> kAccents = {{
      {"\u0300", "AEIOUaeiou", "ÀÈÌÒÙàèìòù"},
      {"\u0301", "AEIOUYCNSZaeiouycnsz", "ÁÉÍÓÚÝĆŃŚŹáéíóúýćńśź"},
      {"\u0302", "AEIOUaeiou", "ÂÊÎÔÛâêîôû"},
      {"\u0303", "ANOano", "ÃÑÕãñõ"},
      {"\u0308", "AEIOUYaeiouy", "ÄËÏÖÜŸäëïöüÿ"},
      {"\u030a", "AUau", "ÅŮåů"},
      {"\u030c", "CENRSZcenrsz", "ČĚŇŘŠŽčěňřšž"},
      {"\u0327", "CScs", "ÇŞçş"},
  }};
  std::string text;
  for (const char byte : cell) {
    text += byte;
    if (absl::ascii_isascii(byte)) continue;
    for (const auto& [accent, letters, composed] : kAccents) {
      if (text.size() < 3 || !text.ends_with(accent)) continue;
      const size_t letter = letters.find(text[text.size() - 3]);
      if (letter != std::string_view::npos)
        text.replace(text.size() - 3, 3, composed.substr(2 * letter, 2));
    }
  }
  return text;
}

std::string NumberText(double number) {
  std::array<char, 32> digits{};
  if (number == std::floor(number) && std::abs(number) < 1e15)
    return absl::StrCat(static_cast<int64_t>(number));
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

}  // namespace tally
