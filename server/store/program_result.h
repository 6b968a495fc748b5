#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "common/protocol/plan.h"
#include "proto/link.pb.h"
#include "server/store/run_store.h"

namespace tally {

// What an attached program gets at the end of a job, besides the files of its weights.
struct ProgramResult {
  // Without its message.
  static ProgramResult Of(const Plan& plan);

  proto::Result message;
  bool has_ema = false;
  // If set, it gets only so many bytes after the header of the model's file. The rest are embedding
  // tables without bounds, which no worker need have room for.
  std::optional<int64_t> tensor_bytes;
};

// From the folder of a job that is done. Refuses a program that has `registered` another job.
absl::StatusOr<ProgramResult> ReadProgramResult(const RunStore& store,
                                                const proto::Plan& registered);

}  // namespace tally
