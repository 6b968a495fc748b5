#include "job/preset_rules.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/range.h"

namespace tally {
namespace {

using Preset = proto::Model::Preset;

constexpr int64_t kMaxDepth = 1000;
// Tokens are read as floats, which have every whole number up to here.
constexpr int64_t kMaxVocabulary = int64_t{1} << 24;
constexpr int64_t kMaxContext = int64_t{1} << 20;

std::set<std::string_view> FieldsOf(const proto::Model& model) {
  std::set<std::string_view> fields = {"name"};
  if (model.preset().name() == Preset::MATRIX_FACTORIZATION) return fields;
  if (model.preset().name() == Preset::DLRM) fields.insert({"bottom", "top"});
  if (IsTransformer(model))
    fields.insert({"width", "heads", "depth", "feedforward", "dropout", "eps"});
  if (IsLanguageModel(model)) {
    fields.insert({"vocabulary", "context", "positions", "tied"});
  } else {
    fields.insert("classes");
  }
  if (model.preset().name() == Preset::LLAMA) fields.insert({"kv_heads", "rope_theta"});
  if (model.preset().name() == Preset::VIT) fields.insert("patch");
  return fields;
}

// Those of Hugging Face's configurations. Its Llama has 7 billion weights, which nobody wants by
// leaving a field out.
Preset DefaultsOf(Preset::Name name) {
  Preset defaults;
  if (name == Preset::LLAMA) {
    defaults.set_vocabulary(32000);
    defaults.set_context(2048);
    defaults.set_dropout(0);
    defaults.set_eps(1e-6);
    defaults.set_rope_theta(10000);
    defaults.set_tied(false);
    return defaults;
  }
  defaults.set_width(768);
  defaults.set_heads(12);
  defaults.set_depth(12);
  if (name == Preset::GPT2) {
    defaults.set_vocabulary(50257);
    defaults.set_context(1024);
    defaults.set_dropout(0.1);
    defaults.set_eps(1e-5);
    defaults.set_tied(true);
  } else {
    defaults.set_dropout(0);
    defaults.set_eps(1e-12);
    defaults.set_patch(16);
  }
  return defaults;
}

void ResolveBlocks(Preset& preset, const Checker& check) {
  check.Given(preset.has_width(), "width", "512");
  check.Given(preset.has_heads(), "heads", "8");
  check.Given(preset.has_depth(), "depth", "8");
  check.Whole(preset.width(), "width", 1);
  check.Whole(preset.heads(), "heads", 1);
  check.Whole(preset.depth(), "depth", 1, kMaxDepth);
  const int64_t width = std::clamp<int64_t>(preset.width(), 1, kMaxExtent);
  const int64_t heads = std::max<int64_t>(preset.heads(), 1);
  check.That(width % heads == 0, "heads", "a width of ", width, " cannot be split into ", heads,
             " equal heads; change one of the two");
  check.That(preset.dropout() >= 0 && preset.dropout() < 1, "dropout",
             "must be at least 0 and below 1, not ", preset.dropout());
  check.That(preset.eps() > 0, "eps", "must be above 0");
  const bool is_llama = preset.name() == Preset::LLAMA;
  if (!preset.has_feedforward())
    preset.set_feedforward(is_llama ? RoundUp(8 * width / 3, 256) : 4 * width);
  check.Whole(preset.feedforward(), "feedforward", 1);
  if (!is_llama) return;

  if (!preset.has_kv_heads()) preset.set_kv_heads(heads);
  check.That(preset.kv_heads() >= 1 && heads % preset.kv_heads() == 0, "kv_heads",
             "must divide 'heads', which is ", heads);
  check.That(width / heads % 2 == 0, "heads", "rotary positions need heads of an even width, not ",
             width / heads, "; change 'width' or 'heads'");
  check.That(preset.rope_theta() > 0, "rope_theta", "must be above 0");
}

void ResolveTokens(Preset& preset, const Checker& check) {
  check.Whole(preset.vocabulary(), "vocabulary", 2, kMaxVocabulary);
  check.Whole(preset.context(), "context", 1, kMaxContext);
  if (!preset.has_positions()) preset.set_positions(preset.context());
  check.Whole(preset.positions(), "positions", 1, kMaxContext);
  check.That(preset.positions() >= preset.context(), "positions", "is below the context of ",
             preset.context(), "; raise it, or remove it");
}

void ResolveDlrm(Preset& preset, const Checker& check) {
  if (!preset.has_classes()) preset.set_classes(1);
  if (preset.bottom().empty()) preset.add_bottom(64);
  if (preset.top().empty()) {
    preset.add_top(256);
    preset.add_top(128);
  }
  for (const auto& [key, widths] :
       {std::pair("bottom", &preset.bottom()), {"top", &preset.top()}}) {
    check.That(widths->size() <= kMaxDepth, key, "the limit is ", kMaxDepth, " layers");
    for (const int64_t width : *widths) check.Whole(width, key, 1);
  }
}

}  // namespace

void ResolvePreset(proto::Model& model, const Checker& check) {
  Preset& preset = *model.mutable_preset();
  check.Given(preset.name() != Preset::NAME_UNSPECIFIED, "name", "resnet18");
  const std::set<std::string_view> fields = FieldsOf(model);
  std::vector<const google::protobuf::FieldDescriptor*> given;
  Preset::GetReflection()->ListFields(preset, &given);
  for (const auto* field : given) {
    check.That(fields.contains(field->name()), field->name(), "is not for ",
               absl::AsciiStrToLower(Preset::Name_Name(preset.name())), "; remove it");
  }
  if (IsTransformer(model)) {
    Preset resolved = DefaultsOf(preset.name());
    if (preset.has_positions() && IsLanguageModel(model)) resolved.set_context(preset.positions());
    resolved.MergeFrom(preset);
    preset = resolved;
    ResolveBlocks(preset, check);
  }
  if (IsLanguageModel(model)) return ResolveTokens(preset, check);
  if (preset.name() == Preset::MATRIX_FACTORIZATION) return;
  if (preset.name() == Preset::DLRM) ResolveDlrm(preset, check);
  if (preset.name() == Preset::VIT) check.Whole(preset.patch(), "patch", 1);
  if (!preset.has_classes()) preset.set_classes(1000);
  check.Whole(preset.classes(), "classes", 1);
}

}  // namespace tally
