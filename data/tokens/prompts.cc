#include "data/tokens/prompts.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "common/base/errors.h"

namespace tally {

absl::Status ForEachPrompt(const Tokens& tokens, int64_t context, int64_t vocabulary,
                           absl::FunctionRef<absl::Status(int64_t, absl::Span<const float>)> take) {
  const Array& all = tokens.array;
  std::vector<float> prompt;
  const auto give = [&](int64_t number, Range range) -> absl::Status {
    prompt.resize(range.size());
    all.Read(range, prompt.data());
    while (prompt.size() > 1 && prompt.back() == -1) prompt.pop_back();
    for (int64_t i = 0; i < std::ssize(prompt); ++i)
      RETURN_IF_ERROR(CheckToken(prompt[i], vocabulary, all, range.lo + i));
    prompt.erase(prompt.begin(), prompt.end() - std::min(context, std::ssize(prompt)));
    prompt.resize(context, -1);
    return take(number, prompt);
  };

  if (tokens.is_text) {
    int64_t number = 0;
    for (const std::string_view line : absl::StrSplit(all.bytes(), '\n')) {
      const int64_t start = line.data() - all.bytes().data();
      ++number;
      if (!line.empty()) RETURN_IF_ERROR(give(number, {start, start + std::ssize(line)}));
    }
    return absl::OkStatus();
  }
  if (all.shape().size() > 2) {
    return InputError(all.path().string(), " has shape ", ShapeText(all.shape()),
                      "; give one list of tokens, or a row of them for each example");
  }
  const int64_t length = all.shape().back();
  for (int64_t row = 0; row < all.size() / length; ++row)
    RETURN_IF_ERROR(give(row, {row * length, (row + 1) * length}));
  return absl::OkStatus();
}

}  // namespace tally
