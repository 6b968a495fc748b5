#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/floats.h"
#include "common/protocol/plan.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// Gives one chunk of version 0. It draws or reads that anew on each call, so call it from a task.
using FirstWeights = std::function<absl::StatusOr<Payload>(ChunkId)>;

// A job that is ready to run, as data: the coordinator knows nothing of layers or data files.
struct PreparedJob {
  Plan plan;
  FirstWeights first_weights;  // Null if the job can only go on from a checkpoint.
  proto::Preprocessing preprocessing;
  std::vector<std::string> notes;  // For people: how the data and the first weights were read.
};

}  // namespace tally
