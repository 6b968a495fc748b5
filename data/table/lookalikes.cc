#include "data/table/lookalikes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace tally {
namespace {

constexpr size_t kSampled = 200;
constexpr int64_t kTellingRows = 10;  // Fewer show no pattern.

// The runs of letters and of digits, in lower case. A capital after a small letter starts one.
std::vector<std::string> WordsOf(std::string_view text) {
  std::string spaced;
  for (char last = 0; const char c : text.substr(0, 100)) {
    if (absl::ascii_isdigit(c) != absl::ascii_isdigit(last) ||
        (absl::ascii_isupper(c) && absl::ascii_islower(last))) {
      spaced += ' ';
    }
    spaced += absl::ascii_isalnum(c) || !absl::ascii_isascii(c) ? absl::ascii_tolower(c) : ' ';
    last = c;
  }
  return absl::StrSplit(spaced, ' ', absl::SkipEmpty());
}

bool HasWord(std::string_view name, std::initializer_list<std::string_view> words) {
  const std::vector<std::string> own = WordsOf(name);
  return std::ranges::find_first_of(own, words) != own.end();
}

bool NamesIds(std::string_view name) { return HasWord(name, {"id", "uid", "uuid", "guid"}); }

bool NamesDates(std::string_view name) {
  return HasWord(name, {"date", "datetime", "timestamp", "time", "day", "when", "born", "dob",
                        "created", "updated", "datum", "fecha"});
}

// 2024-01-31, 31/1/24, 2024-01, 31 Jan 2024 or January 31, 2024, with any time after it.
bool IsDate(std::string_view text) {
  static constexpr std::array<std::string_view, 12> kMonths = {
      "january", "february", "march",     "april",   "may",      "june",
      "july",    "august",   "september", "october", "november", "december"};
  std::string shape;  // Y for four digits, 9 for one or two, and M for a month.
  for (const std::string& word : WordsOf(text)) {
    const auto is_named = [&](std::string_view month) { return month.starts_with(word); };
    if (absl::ascii_isdigit(word[0])) {
      shape += word.size() == 4 ? 'Y' : word.size() <= 2 ? '9' : '?';
    } else {
      shape += word.size() >= 3 && std::ranges::any_of(kMonths, is_named) ? 'M' : '?';
    }
  }
  if (shape == "Y9" || shape == "MY") return true;
  if (shape.starts_with("999")) return text.find('/') <= 2 || text.find('-') <= 2;
  static constexpr std::array kShapes = {"Y99", "99Y", "9MY", "9M9", "M9Y", "YM9"};
  return std::ranges::find(kShapes, shape.substr(0, 3)) != kShapes.end();
}

}  // namespace

void IdOrDateDetector::See(double number) {
  least_ = count_ == 0 ? number : std::min(least_, number);
  most_ = count_ == 0 ? number : std::max(most_, number);
  ++count_;
  are_whole_ = are_whole_ && number == std::floor(number);
  if (!are_whole_) return;
  if (first_.size() < kSampled) first_.push_back(number);
  if (!spell_dates_) return;
  const double day = std::fmod(number, 100);
  const double month = std::fmod(number - day, 10'000) / 100;
  spell_dates_ =
      Within(19'000'101, 21'001'231) && day >= 1 && day <= 31 && month >= 1 && month <= 12;
}

// They all differ, and they count up, leave few gaps, or are long and of one length.
bool IdOrDateDetector::AreIds() const {
  if (count_ < kTellingRows || least_ < 0) return false;
  if (std::set(first_.begin(), first_.end()).size() < first_.size()) return false;
  return std::ranges::is_sorted(first_) || most_ - least_ < 1.5 * count_ ||
         (least_ >= 1e6 && std::floor(std::log10(least_)) == std::floor(std::log10(most_)));
}

std::string IdOrDateDetector::Warning(std::string_view name) const {
  const auto warn = [](std::string_view kind, std::string_view remedy) {
    return absl::StrCat("; warning: these look like ", kind, ", but are read as numbers; ", remedy);
  };
  static constexpr std::string_view kForDates =
      "list the column under 'ignore', unless the trend over time is to be learnt";
  static constexpr std::string_view kForIds =
      "list the column under 'ignore', 'categorical' or 'ids'";
  if (are_whole_ && NamesIds(name)) return warn("ids", kForIds);
  if (are_whole_ && spell_dates_) return warn("dates, such as 20240131", kForDates);
  // Days since 1900: from 1927 to 2064 in a column so named, and from 2000 to 2035 in any.
  if (NamesDates(name) ? Within(10'000, 60'000)
                       : are_whole_ && count_ >= kTellingRows && Within(36'526, 49'674)) {
    return warn("a spreadsheet's date numbers", kForDates);
  }
  if (NamesDates(name) && (Within(1e8, 4e9) || Within(1e11, 4e12)))
    return warn("dates, counted from 1970", kForDates);
  return are_whole_ && AreIds() ? warn("ids", kForIds) : "";
}

std::string WarnOfIdsOrDates(const proto::Column& column, int64_t rows) {
  const auto& all = column.categories();
  if (std::ranges::count_if(all, IsDate) * 2 > all.size() - std::ranges::count(all, "")) {
    return "; warning: these look like dates, but are read as categories, without their order; "
           "list the column under 'ignore' or 'categorical'";
  }
  if (NamesIds(column.name()) || (rows >= kTellingRows && all.size() == rows)) {
    return "; warning: these look like ids, but are read as categories; list the column under "
           "'ignore', 'categorical' or 'ids'";
  }
  return "";
}

std::string WarnOfSpellings(const proto::Column& column) {
  std::map<std::string, std::string_view> by_look;
  for (const std::string& category : column.categories()) {
    std::string look = absl::AsciiStrToLower(absl::StripSuffix(category, "."));
    std::erase_if(look, absl::ascii_isspace);
    if (const auto [first, is_new] = by_look.emplace(look, category); !is_new) {
      return absl::StrCat("; warning: ", Quoted(first->second), " and ", Quoted(category),
                          " count as two");
    }
  }
  return "";
}

}  // namespace tally
