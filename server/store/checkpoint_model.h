#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/store/checkpoint_files.h"

namespace tally {

// Hands a checkpoint's model to `write` as a safetensors file, piece by piece. Every server's files
// must be in the folder. With `ema`, it is that of the averaged weights, which the job must have.
absl::Status ReadModel(const CheckpointFiles& files, const proto::Manifest& manifest, int part,
                       absl::FunctionRef<absl::Status(const Payload&)> write, bool ema = false);

}  // namespace tally
