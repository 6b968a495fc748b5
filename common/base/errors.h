#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "common/base/text.h"

#define RETURN_IF_ERROR(expression)                         \
  do {                                                      \
    if (absl::Status error_ = (expression); !error_.ok()) { \
      return error_;                                        \
    }                                                       \
  } while (false)

#define ASSIGN_OR_RETURN(target, expression) \
  TALLY_ASSIGN_OR_RETURN(TALLY_JOIN(result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are declarations.
#define TALLY_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                              \
  if (!result.ok()) return std::move(result).status();     \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define TALLY_JOIN(a, b) TALLY_JOIN_EXPANDED(a, b)
#define TALLY_JOIN_EXPANDED(a, b) a##b

namespace tally {

// The user's input is wrong. This code, and no other, makes the program exit with 2.
template <typename... Pieces>
absl::Status InputError(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// The same error, with `context` and a colon before its message.
absl::Status Prefixed(std::string_view context, const absl::Status& error);

// Blames `error` on a field of the job, such as "model.layers[2]", so that whoever holds the job
// file can add its line.
absl::Status Blame(std::string_view field, const absl::Status& error);
std::optional<std::string> BlamedField(const absl::Status& error);

template <typename... Pieces>
absl::Status FieldError(std::string_view field, const Pieces&... pieces) {
  return Blame(field, InputError(pieces...));
}

// "did you mean 'x'?" if a choice is close to `word`, and otherwise the list of choices.
std::string Suggest(std::string_view word, absl::Span<const std::string> choices);

}  // namespace tally
