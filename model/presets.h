#pragma once

#include <vector>

#include "model/modules.h"
#include "proto/job.pb.h"

namespace tally {

// The layers, names and first weights of torchvision's model of that name.
std::vector<Module> PresetModules(const proto::Model::Preset& preset);

}  // namespace tally
