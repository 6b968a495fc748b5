#pragma once

namespace tally {

// The program's version. pyproject.toml and the chart have it too.
inline constexpr const char* kRelease = "0.1.0";

}  // namespace tally
