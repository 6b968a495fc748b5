#pragma once

#include "job/checker.h"
#include "proto/job.pb.h"

namespace tally {

// It takes tokens, and learns each one's successor.
inline bool IsLanguageModel(const proto::Model& model) {
  if (!model.file().empty()) return model.preset().has_context();
  return model.preset().name() == proto::Model::Preset::GPT2 ||
         model.preset().name() == proto::Model::Preset::LLAMA;
}

inline bool IsTransformer(const proto::Model& model) {
  return model.file().empty() &&
         (IsLanguageModel(model) || model.preset().name() == proto::Model::Preset::VIT);
}

inline bool TakesIds(const proto::Model& model) {
  return model.preset().name() == proto::Model::Preset::MATRIX_FACTORIZATION ||
         model.preset().name() == proto::Model::Preset::DLRM;
}

// Fills in the defaults of the model's preset, and checks it.
void ResolvePreset(proto::Model& model, const Checker& check);

}  // namespace tally
