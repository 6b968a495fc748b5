#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/array.h"
#include "data/table/id_array.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// Whether it is a whole number below `classes`, as a label or a token must be.
inline bool IsLabel(float value, int64_t classes) {
  return value >= 0 && value < static_cast<double>(classes) &&
         value == static_cast<float>(static_cast<int64_t>(value));
}

// Examples as two arrays, whatever form they came in.
struct Source {
  Array inputs;
  Array targets;
  // Whether the inputs are [height, width, channels]. If not known, their shape tells.
  std::optional<bool> channels_last;
  proto::Preprocessing preprocessing;
  std::vector<std::string> notes;  // For people: how it was read.
  bool are_tokens = false;         // Both arrays are; see data/tokens/token_file.h.
  std::optional<IdArray> ids;      // Of a table that has some.

  // Whether the inputs are 8-bit, and so scaled to [0, 1].
  bool scales_bytes() const { return inputs.holds_bytes() && !are_tokens; }
};

}  // namespace tally
