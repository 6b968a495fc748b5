#pragma once

#include "absl/status/statusor.h"
#include "cli/flags.h"

namespace tally {

// What each command does with its flags.

// An exit code, if the command has already said all there is to say.
using Outcome = absl::StatusOr<int>;

Outcome Train(const Flags& flags);
Outcome Serve(const Flags& flags);
Outcome Work(const Flags& flags);
Outcome RunNode(const Flags& flags);
Outcome ShowStatus(const Flags& flags);
Outcome Export(const Flags& flags);
Outcome Stop(const Flags& flags);
Outcome Verify(const Flags& flags);
Outcome Check(const Flags& flags);
Outcome Predict(const Flags& flags);
Outcome Eval(const Flags& flags);
Outcome Generate(const Flags& flags);
Outcome Init(const Flags& flags);
Outcome MakeCertificates(const Flags& flags);
Outcome PrintCompletion(const Flags& flags);

}  // namespace tally
