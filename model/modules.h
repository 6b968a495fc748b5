#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/job.pb.h"

namespace tally {

// A resolved layer, under the name that PyTorch would give it.
struct Module {
  std::string name;   // "layer1.0.conv1".
  std::string field;  // Of the job, to blame: "model.layers[2]".
  proto::Layer layer;
  // If not 0, the weight starts normal with this deviation, and the bias at 0.
  float deviation = 0;
  // Those of a residual block.
  std::vector<Module> layers;
  std::vector<Module> shortcut;

  // As a job names it: "batch_norm".
  std::string_view kind() const;
};

// Those of a resolved model's layers, or of its preset.
std::vector<Module> ModulesOf(const proto::Model& model);

}  // namespace tally
