// The data of language models: a text, whose bytes are the tokens, or an array of whole numbers.
// Either is mapped, and never read whole into memory.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "data/array.h"
#include "data/source.h"

namespace tally {

struct Tokens {
  Array array;
  std::vector<std::string> notes;  // For people: how it was read.
  bool is_text = false;
};

// A text with a byte order mark or with CRs becomes UTF-8 with plain line ends, in the cache, so
// that it gives the same tokens however it was saved. Any other file's bytes stay as they are.
absl::StatusOr<Tokens> OpenText(const Path& path);
absl::StatusOr<Tokens> OpenTokenArray(const Path& path);
// Either, as its contents tell. Only a model that `reads_text` takes a text. `name` is that of an
// array in an archive, or empty for the only one.
absl::StatusOr<Tokens> OpenTextOrTokens(const Path& path, const std::string& name, bool reads_text);

// Fails unless it is below `vocabulary`. `position` is its place in `array`.
absl::Status CheckToken(float token, int64_t vocabulary, const Array& array, int64_t position);

// Example i has tokens [i * context, (i + 1) * context) as its inputs, and their successors as its
// targets. It checks every token.
absl::StatusOr<Source> CutIntoExamples(const Tokens& tokens, int64_t context, int64_t vocabulary);

}  // namespace tally
