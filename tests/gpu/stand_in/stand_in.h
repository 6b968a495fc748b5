#pragma once

#include <cstdint>

#include "cuda/api.h"

// Two GPUs, played by the host. It follows what NVIDIA's documents promise and nothing more, so
// that code which relies on more fails:
//
//  - Work runs as late as it can: when the host waits for it, or for something that depends on it.
//  - New memory holds NaN, and ends at a guard page.
//  - A GPU's memory can be touched only by work that runs on that GPU.
//  - GPU 0 runs a kernel's indices forwards, and GPU 1 backwards. Likewise, a stream of GPU 0 meets
//    its waits as it comes to them, and one of GPU 1 meets them all first, from the last.
//  - Products round their factors to TF32 unless they are told not to.
//  - A call that breaks a rule, such as a launch on a GPU that is not current, ends the process.
//
// Linking it makes it the process's cuda::HostApi(). It shows nothing about a real GPU.
namespace tally::cuda::stand_in {

inline constexpr int kGpus = 2;
inline constexpr size_t kMemoryBytes = size_t{256} << 20;  // Of each.

const Api& Table();

// How many allocations, streams, events and handles have been made so far.
int64_t ThingsMade();

}  // namespace tally::cuda::stand_in
