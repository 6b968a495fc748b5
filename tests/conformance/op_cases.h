#pragma once

#include <vector>

#include "tests/conformance/cases.h"

namespace tally {

// A case for each of the examples in the ops' definitions, and a few graphs that no job gives.
std::vector<ConformanceCase> OpCases();

}  // namespace tally
