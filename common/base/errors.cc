#include "common/base/errors.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"

namespace tally {
namespace {

constexpr std::string_view kFieldPayload = "tally/field";

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

absl::Status Prefixed(std::string_view context, const absl::Status& error) {
  if (error.ok()) return error;
  return {error.code(), absl::StrCat(context, ": ", error.message())};
}

absl::Status Blame(std::string_view field, const absl::Status& error) {
  absl::Status blamed = Prefixed(field, error);
  blamed.SetPayload(kFieldPayload, absl::Cord(field));
  return blamed;
}

std::optional<std::string> BlamedField(const absl::Status& error) {
  const std::optional<absl::Cord> field = error.GetPayload(kFieldPayload);
  if (!field) return std::nullopt;
  return std::string(*field);
}

std::string Suggest(std::string_view word, absl::Span<const std::string> choices) {
  const std::string lower = absl::AsciiStrToLower(word.substr(0, 100));
  const auto distance = [&](const std::string& choice) {
    return EditDistance(lower, absl::AsciiStrToLower(choice.substr(0, 100)));
  };
  const auto* nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest != choices.end() &&
      distance(*nearest) <= (std::min(lower.size(), nearest->size()) + 2) / 3) {
    return absl::StrCat("did you mean '", *nearest, "'?");
  }
  if (choices.size() > 50) return absl::StrCat("the choices are: ", Some(choices));
  return absl::StrCat("the choices are: ", choices.empty() ? "none" : absl::StrJoin(choices, ", "));
}

}  // namespace tally
