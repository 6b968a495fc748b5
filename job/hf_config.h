#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// The config.json with which Hugging Face's from_pretrained builds a resolved transformer preset.
Json HuggingFaceConfig(const proto::Model& model, const proto::Preprocessing& preprocessing);

// A warning for each setting of that config.json that changes what the model computes, shows in no
// tensor's shape, and is otherwise in the preset. Text that is no such file gives none.
std::vector<std::string> DifferencesFromConfig(const proto::Model& model, std::string_view text);

}  // namespace tally
