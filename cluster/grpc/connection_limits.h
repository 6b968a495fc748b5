#pragma once

// Anyone can connect to a port, and each connection takes a file descriptor. These limits leave
// the job enough for its own files.
namespace tally {

// A connection that has no call for about so long is dropped.
inline constexpr int kSilenceMs = 3000;

// These first raise the process's limit on open files, as far as it may.
int ConnectionsForJobPort();
// For each port of the page, and that of health.
int ConnectionsForSidePort();

}  // namespace tally
