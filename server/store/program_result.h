#pragma once

#include "absl/status/statusor.h"
#include "proto/link.pb.h"
#include "server/store/run_store.h"

namespace tally {

// What an attached program gets at the end of a job, besides the files of its weights.
struct ProgramResult {
  proto::Result message;
  bool has_ema = false;
};

// From the folder of a job that is done. Refuses a program that has `registered` another job.
absl::StatusOr<ProgramResult> ReadProgramResult(const RunStore& store,
                                                const proto::Plan& registered);

}  // namespace tally
