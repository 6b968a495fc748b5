#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/types/span.h"

namespace tally {

// The scripts of `tally completion` run the program with this word, and then those typed so far.
inline constexpr std::string_view kCompleteCommand = "__complete";

// What the last of `words` could become. With none, the shell offers files.
std::vector<std::string> Complete(const CLI::App& app, absl::Span<const std::string> words);

}  // namespace tally
