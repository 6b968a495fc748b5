#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/graph.h"

namespace tally {

struct OpCase {
  std::string name;
  std::function<Graph()> make;
};

// A case for each of the examples in the ops' definitions, and a few graphs that no job gives.
std::vector<OpCase> OpCases();

}  // namespace tally
