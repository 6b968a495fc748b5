// Hugging Face's GPT2LMHeadModel, LlamaForCausalLM and ViTForImageClassification, with the names
// and shapes that their tensors have in its files, and with its first weights.

#pragma once

#include "model/graph_builder.h"
#include "proto/job.pb.h"

namespace tally {

// These take a resolved job. The first adds all from the tokens to the loss.
void AddLanguageModel(const proto::Job& job, GraphBuilder& graph);
GraphBuilder::Value AddVit(const proto::Job& job, const GraphBuilder::Value& image,
                           GraphBuilder& graph);

}  // namespace tally
