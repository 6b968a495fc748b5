#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/numbers/id_lists.h"

namespace tally {

// A batch in the memory of a device.
class StagedBatch {
 public:
  virtual ~StagedBatch() = default;
};

// The examples of one slice, ready for an engine.
struct Batch {
  int64_t size = 0;
  std::vector<float> inputs;  // [example][height][width][channel], normalised.

  // The targets: one of these is empty.
  std::vector<int32_t> labels;  // A class for each example, or for each of its positions.
  std::vector<float> values;    // [example][output].

  std::vector<int64_t> tokens;  // In place of `inputs`, for a language model: [example][position].

  // For a model with embedding tables: the ids by table, and once they are looked up, their rows.
  std::vector<IdLists> ids;
  std::vector<float> rows;  // [example][feature], for each `rows` node in turn.

  // A copy of the above, if it has been sent ahead: see Memory::Stage.
  std::shared_ptr<const StagedBatch> staged;

  // In place of all that, for an attached program, which reads its own data.
  std::vector<int64_t> examples;
  uint64_t seed = 0;    // For the slice's random choices.
  int64_t version = 0;  // Whose rows it looks up.
};

}  // namespace tally
