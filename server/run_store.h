#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/floats.h"
#include "proto/status.pb.h"

namespace tally {

// Where the coordinator's outputs go. It calls these from save tasks: one at a time, in order.
class RunStore {
 public:
  virtual ~RunStore() = default;

  virtual absl::Status AppendMetrics(const std::string& lines) = 0;
  virtual absl::Status SaveModel(const Payload& safetensors) = 0;
  // The last call, whether the job is done or has failed.
  virtual absl::Status SaveOutcome(const proto::JobStatus& status) = 0;
};

}  // namespace tally
