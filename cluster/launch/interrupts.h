#pragma once

#include <optional>

// SIGINT, SIGTERM and SIGHUP, as requests to end in good order.
namespace tally {

// From now on they end the process at once. That is the default, but not for the first process of
// a container, which would ignore them.
void DieOfInterrupts();

// From now on they are noted, and only a second Ctrl-C ends the process at once. Any that the
// process was started to ignore, as by nohup, stay ignored.
void CatchInterrupts();
std::optional<int> CaughtInterrupt();

// Ends the process as the signal would have, so that a shell or a supervisor sees the cause.
[[noreturn]] void DieOf(int signal);

}  // namespace tally
