#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "cluster/host/reporter.h"
#include "cluster/launch/launcher.h"
#include "worker/attached/attached_program.h"

namespace tally {

// An attached program, as the flags describe it.

// Keeps a reference to `reporter`.
absl::StatusOr<std::unique_ptr<attached::AttachedProgram>> StartProgram(const Flags& flags,
                                                                        Reporter& reporter);
// True if it goes on to another job.
absl::StatusOr<bool> FinishProgram(attached::AttachedProgram& program, const Flags& flags);

// Has every worker of a local cluster run it.
void Attach(const Flags& flags, LocalCluster& cluster);

}  // namespace tally
