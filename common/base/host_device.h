#pragma once

// Marks a function that GPUs run too. A header that uses it is read by nvcc, so it includes only
// others like it, and the standard library.
#ifdef __CUDACC__
#define TALLY_HOST_DEVICE __host__ __device__
#else
#define TALLY_HOST_DEVICE
#endif

// For a function whose `switch` a loop must be rid of.
#define TALLY_ALWAYS_INLINE __attribute__((always_inline)) inline
