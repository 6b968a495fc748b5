#include "cluster/launch/verify.h"

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "common/base/errors.h"

namespace tally {

Outcome Verify(const Flags& flags) {
  Console console(flags, "verify");
  ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
  const absl::StatusOr<Verified> verified =
      VerifyRun(flags.target, flags.assignments, device, console);
  if (absl::IsCancelled(verified.status())) return absl::CancelledError("interrupted");
  RETURN_IF_ERROR(verified.status());
  console.Log(absl::StrCat("verified: steps ", verified->from, " to ", verified->to,
                           " give the checkpoint's weights and optimizer state"));
  if (verified->first_replayable > Version(0))
    console.Log("note: " + EarlierSteps(verified->first_replayable));
  console.Log(absl::StrCat("sha256: ", verified->digest));
  return 0;
}

}  // namespace tally
