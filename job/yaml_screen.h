#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "yaml-cpp/mark.h"

namespace tally {

// Aliases let a small file stand for a vast one. Each value counts as its text and 8 bytes.
inline constexpr int64_t kMaxAliasBytes = 8 << 20;
// An alias that stands inside what it names has no end. Readers follow it this far.
inline constexpr int kMaxYamlDepth = 64;

// Goes through the text once, before anything is built from it. Returns the alias at which all so
// far, written out, pass the limit. Throws as yaml-cpp does, and also where that would never end.
std::optional<YAML::Mark> ScreenYaml(const std::string& text);

}  // namespace tally
