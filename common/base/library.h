#pragma once

#include <string_view>

#include "absl/status/statusor.h"

namespace tally {

// The address of a function in one of tally's own shared libraries, which is loaded at the first
// call. Those hold what is too large for every start to load. They lie beside the program, or in a
// package's ../lib.
absl::StatusOr<void*> FindInLibrary(std::string_view library, const char* function);

}  // namespace tally
