#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/types/span.h"

// Pieces of messages for people.
namespace tally {

// "1 slice", "4 slices".
std::string Count(int64_t count, std::string_view noun);

// "[1, 28, 28]".
std::string ShapeText(absl::Span<const int64_t> shape);

// "512 B", "1.5 MiB".
std::string Bytes(int64_t bytes);

// "60,000".
std::string Grouped(int64_t number);

// "a, b, c", or of a long list, "a, b, c, d, ... z".
std::string Some(absl::Span<const std::string> names);

// "'text'", cut short if it is long.
std::string Quoted(std::string_view text);

// The text with control characters and broken UTF-8 replaced, so that a name from a file or a peer
// cannot steer a terminal or forge a line of a log.
std::string Printable(std::string_view text);
// The same, but line ends stay, and the lines after the first are indented.
std::string PrintableLines(std::string_view text);

}  // namespace tally
