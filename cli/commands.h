#pragma once

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "common/base/files.h"

namespace tally {

// What each command does with its flags.

// An exit code, if the command has already said all there is to say.
using Outcome = absl::StatusOr<int>;

// The folder of the variant that the flags choose, or of the best; if there is no sweep, the run's.
absl::StatusOr<Path> ChosenFolder(const Flags& flags);

Outcome Train(const Flags& flags);
Outcome Serve(const Flags& flags);
Outcome Work(const Flags& flags);
Outcome ShowStatus(const Flags& flags);
Outcome Export(const Flags& flags);
Outcome Stop(const Flags& flags);
Outcome Verify(const Flags& flags);
Outcome Check(const Flags& flags);
Outcome Predict(const Flags& flags);
Outcome Init(const Flags& flags);
Outcome MakeCertificates(const Flags& flags);
Outcome PrintCompletion(const Flags& flags);

}  // namespace tally
