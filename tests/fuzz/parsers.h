#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tally::fuzz {

// A reader of files that people give tally. It must take any bytes without crashing.
struct Parser {
  std::string name;
  // Returns whether the bytes were accepted.
  bool (*run)(std::string_view);
  std::vector<std::string> samples;  // That it accepts.
};

std::vector<Parser> Parsers();

}  // namespace tally::fuzz
