#pragma once

#include "common/base/json.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// The config.json with which Hugging Face's from_pretrained builds a resolved transformer preset.
Json HuggingFaceConfig(const proto::Model& model, const proto::Preprocessing& preprocessing);

}  // namespace tally
