// Small models that between them have every op and loss, at awkward sizes.

#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "model/graph.h"

namespace tally {

struct ConformanceCase {
  std::string name;
  std::string input;
  std::string layers;
  proto::Job::Loss loss = proto::Job::MSE;
  bool labels = false;
  std::vector<std::string> assignments;  // Further changes to the job.
  std::function<Graph()> make;           // If set, in place of all that.

  friend void PrintTo(const ConformanceCase& test, std::ostream* out) { *out << test.layers; }
};

std::vector<ConformanceCase> ConformanceCases();
Graph GraphOf(const ConformanceCase& test);

}  // namespace tally
