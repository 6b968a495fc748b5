#include <algorithm>
#include <cstdint>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/commands.h"
#include "cli/generation/next_token.h"
#include "cli/generation/sampler.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "common/base/errors.h"
#include "job/data_rules.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

constexpr int64_t kBytes = 256;

// As in "1,2,3", "1 2 3" or "[1, 2, 3]".
absl::StatusOr<std::vector<int64_t>> ParseTokens(std::string_view text) {
  std::vector<int64_t> tokens;
  for (const std::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(",[] \t\r\n"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(word, &tokens.emplace_back()))
      return InputError("--tokens takes whole numbers, as in 464,3290; not ", Quoted(word));
  }
  return tokens;
}

absl::StatusOr<std::vector<int64_t>> PromptOf(const Flags& flags, const proto::Job& job) {
  std::vector<int64_t> tokens;
  if (flags.tokens) {
    ASSIGN_OR_RETURN(tokens, ParseTokens(*flags.tokens));
    if (tokens.empty()) return InputError("--tokens is empty; give at least one, as in 464,3290");
  } else if (ReadsText(job.data())) {
    // Without a prompt, it starts a line.
    for (const unsigned char byte : flags.prompt.empty() ? "\n" : flags.prompt)
      tokens.push_back(byte);
  } else {
    return InputError(
        "this model was trained on tokens, and tally has no tokenizer for them; give their "
        "numbers, as in --tokens 464,3290");
  }
  const int64_t vocabulary = job.model().preset().vocabulary();
  for (const int64_t token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    return InputError("the prompt has the ", flags.tokens ? "token " : "byte ", token,
                      ", but the model's are from 0 to ", vocabulary - 1, "; leave it out");
  }
  return tokens;
}

// Writes bytes as they come. A terminal gets whole characters, and none that would steer it.
class TextWriter {
 public:
  void Write(char byte) {
    if (!is_terminal_) return static_cast<void>(std::cout << byte);
    const bool continues = (byte & 0xC0) == 0x80;
    if (!continues) Finish();
    pending_ += byte;
    if ((byte & 0x80) == 0) Finish();
  }
  void Finish() {
    std::cout << (pending_ == "\n" || pending_ == "\t" ? pending_ : Printable(pending_));
    pending_.clear();
  }

 private:
  bool is_terminal_ = IsTerminal();
  std::string pending_;
};

}  // namespace

Outcome Generate(const Flags& flags) {
  ASSIGN_OR_RETURN(const TrainedModel model, TrainedModel::Open(flags));
  if (!IsLanguageModel(model.job.model()))
    return InputError(flags.target, " holds no language model; use 'tally predict'");
  ASSIGN_OR_RETURN(std::vector<int64_t> tokens, PromptOf(flags, model.job));
  ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
  NextToken next(model, *device.backend);
  const Sampler sampler{flags.temperature, flags.top_k, flags.seed};
  TextWriter text;
  for (int64_t number = 0; number < flags.length; ++number) {
    ASSIGN_OR_RETURN(const absl::Span<const float> logits, next.After(tokens));
    if (number == 0 && flags.tokens) std::cout << absl::StrJoin(tokens, ",");
    if (number == 0) std::ranges::for_each(flags.prompt, [&](char byte) { text.Write(byte); });
    tokens.push_back(sampler.Choose(flags.tokens ? logits : logits.subspan(0, kBytes), number));
    if (flags.tokens) {
      std::cout << "," << tokens.back();
    } else {
      text.Write(static_cast<char>(tokens.back()));
    }
    RETURN_IF_ERROR(FlushOutput());
  }
  text.Finish();
  std::cout << "\n";
  return 0;
}

}  // namespace tally
