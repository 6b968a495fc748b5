#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/backend.h"

// All that the rest of the program knows of CUDA. A build without the toolkit has it too, and never
// finds a GPU.
namespace tally::cuda {

struct FoundGpus {
  std::vector<int> ordinals;
  std::vector<std::string> names;
  std::unique_ptr<Backend> backend;
};

// The GPUs with the wanted ordinals, or else all that are visible. An error reads "cause;
// remedy". It takes no memory on any GPU.
absl::StatusOr<FoundGpus> FindGpus(const std::vector<int>& wanted);

}  // namespace tally::cuda
