#include "job/hf_config.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

using Preset = proto::Model::Preset;

Json Gpt2Config(const Preset& preset) {
  return {{"model_type", "gpt2"},
          {"architectures", {"GPT2LMHeadModel"}},
          {"n_positions", preset.positions()},
          {"n_embd", preset.width()},
          {"n_head", preset.heads()},
          {"n_layer", preset.depth()},
          {"n_inner", preset.feedforward()},
          {"activation_function", "gelu_new"},
          {"layer_norm_epsilon", preset.eps()},
          {"embd_pdrop", preset.dropout()},
          {"attn_pdrop", preset.dropout()},
          {"resid_pdrop", preset.dropout()}};
}

// Llama and ViT have these names in common.
Json BlocksOf(const Preset& preset, const char* type, const char* architecture) {
  return {{"model_type", type},
          {"architectures", {architecture}},
          {"hidden_size", preset.width()},
          {"num_attention_heads", preset.heads()},
          {"num_hidden_layers", preset.depth()},
          {"intermediate_size", preset.feedforward()}};
}

Json LlamaConfig(const Preset& preset) {
  Json config = BlocksOf(preset, "llama", "LlamaForCausalLM");
  config.update({{"num_key_value_heads", preset.kv_heads()},
                 {"max_position_embeddings", preset.positions()},
                 {"hidden_act", "silu"},
                 {"rms_norm_eps", preset.eps()},
                 {"rope_theta", preset.rope_theta()},
                 {"attention_dropout", preset.dropout()}});
  return config;
}

Json VitConfig(const proto::Model& model, const proto::Preprocessing& preprocessing) {
  const Preset& preset = model.preset();
  Json config = BlocksOf(preset, "vit", "ViTForImageClassification");
  config.update(
      {{"num_channels", model.input(0)},
       {"image_size", model.input(1) == model.input(2) ? Json(model.input(1))
                                                       : Json{model.input(1), model.input(2)}},
       {"patch_size", preset.patch()},
       {"hidden_act", "gelu"},
       {"layer_norm_eps", preset.eps()},
       {"hidden_dropout_prob", preset.dropout()},
       {"attention_probs_dropout_prob", preset.dropout()}});
  if (preprocessing.classes_size() != preset.classes()) {
    config["num_labels"] = preset.classes();
    return config;
  }
  for (int i = 0; i < preprocessing.classes_size(); ++i) {
    config["id2label"][absl::StrCat(i)] = preprocessing.classes(i);
    config["label2id"][preprocessing.classes(i)] = i;
  }
  return config;
}

// A key of config.json, and the preset's field for it, if it has one.
struct Setting {
  const char* key;
  std::string_view field;
};

constexpr auto kSettingsWithoutShape = std::to_array<Setting>({
    {"model_type"},
    {"n_head", "heads"},
    {"num_attention_heads", "heads"},
    {"layer_norm_epsilon", "eps"},
    {"layer_norm_eps", "eps"},
    {"rms_norm_eps", "eps"},
    {"rope_theta", "rope_theta"},
    {"rope_scaling"},
    {"rope_type"},
    {"activation_function"},
    {"hidden_act"},
    {"scale_attn_weights"},
    {"scale_attn_by_inverse_layer_idx"},
});

}  // namespace

Json HuggingFaceConfig(const proto::Model& model, const proto::Preprocessing& preprocessing) {
  const Preset& preset = model.preset();
  if (preset.name() == Preset::VIT) return VitConfig(model, preprocessing);
  Json config = preset.name() == Preset::GPT2 ? Gpt2Config(preset) : LlamaConfig(preset);
  // A job knows of no special token.
  config.update({{"vocab_size", preset.vocabulary()},
                 {"tie_word_embeddings", preset.tied()},
                 {"bos_token_id", nullptr},
                 {"eos_token_id", nullptr}});
  return config;
}

std::vector<std::string> DifferencesFromConfig(const proto::Model& model, std::string_view text) {
  // Copying and printing recurse, so what lies deeper than any setting is dropped.
  const auto is_shallow = [](int depth, Json::parse_event_t, Json&) { return depth < 4; };
  Json theirs = Json::parse(text, is_shallow, /*allow_exceptions=*/false);
  if (!theirs.is_object()) return {};
  // From version 5 on, the library keeps the rotary settings together.
  if (const Json rotary = theirs["rope_parameters"]; rotary.is_object()) theirs.update(rotary);
  Json ours = HuggingFaceConfig(model, {});
  ours.update({{"rope_scaling", nullptr},
               {"rope_type", "default"},
               {"scale_attn_weights", true},
               {"scale_attn_by_inverse_layer_idx", false}});

  std::vector<std::string> warnings;
  for (const auto [key, field] : kSettingsWithoutShape) {
    if (!theirs.contains(key) || !ours.contains(key) || theirs[key] == ours[key]) continue;
    const std::string value = theirs[key].dump();
    warnings.push_back(absl::StrCat(
        "warning: its config.json has ", key, " ", value, ", and the preset ", ours[key].dump(),
        ", so the two models compute differently; ",
        field.empty() ? "to train that one, use a PyTorch program"
                      : absl::StrCat("to match it, give the preset '", field, ": ", value, "'")));
  }
  return warnings;
}

}  // namespace tally
