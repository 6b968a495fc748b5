#include "cli/arguments/completion.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "cli/commands.h"

namespace tally {
namespace {

constexpr std::string_view kBash = R"script(_tally() {
  mapfile -t COMPREPLY < <(tally __complete "${COMP_WORDS[@]:1:COMP_CWORD}")
}
complete -o default -F _tally tally
)script";

constexpr std::string_view kZsh = R"script(_tally() {
  local -a choices=(${(f)"$(tally __complete "${(@)words[2,CURRENT]}")"})
  if (( $#choices )); then compadd -a choices; else _files; fi
}
compdef _tally tally
)script";

constexpr std::string_view kFish = R"script(function __tally_choices
  set -l last (commandline -ct)
  tally __complete (commandline -opc)[2..] "$last"
end
complete -c tally -f -n 'count (__tally_choices) >/dev/null' -a '(__tally_choices)'
)script";

// The help lists an option's words as "auto|cpu|cuda". In capitals, they stand for any word.
std::vector<std::string> WordsOf(const CLI::Option& option) {
  const std::string& text = option.get_option_text();
  if (!absl::StrContains(text, '|') || std::ranges::any_of(text, absl::ascii_isupper)) return {};
  return absl::StrSplit(text, '|');
}

std::vector<std::string> FlagsOf(const CLI::App& command) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty()) continue;  // It is hidden.
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

std::vector<std::string> Candidates(const CLI::App& app, absl::Span<const std::string> before,
                                    bool is_flag) {
  if (before.empty()) {
    if (is_flag) return FlagsOf(app);
    std::vector<std::string> names;
    for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
    return names;
  }
  const CLI::App* command = app.get_subcommand_no_throw(before.front());
  if (command == nullptr || std::ranges::count(before, "--") > 0) return {};
  if (is_flag) return FlagsOf(*command);
  for (const CLI::Option* option : command->get_options()) {
    if (before.size() == 1 ? option->get_positional() : option->check_name(before.back())) {
      return WordsOf(*option);
    }
  }
  return {};
}

}  // namespace

std::vector<std::string> Complete(const CLI::App& app, absl::Span<const std::string> words) {
  if (words.empty()) return {};
  const std::string& typed = words.back();
  std::vector<std::string> choices =
      Candidates(app, words.first(words.size() - 1), typed.starts_with('-'));
  std::erase_if(choices, [&](const std::string& choice) { return !choice.starts_with(typed); });
  return choices;
}

Outcome PrintCompletion(const Flags& flags) {
  std::cout << (flags.shell == "bash" ? kBash : (flags.shell == "zsh" ? kZsh : kFish));
  return 0;
}

}  // namespace tally
