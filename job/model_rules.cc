#include "job/model_rules.h"

#include <cstdint>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "job/data_rules.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

using Layers = google::protobuf::RepeatedPtrField<proto::Layer>;

constexpr int64_t kMaxLayers = 10'000;
constexpr int kMaxNesting = 16;
constexpr int kMaxPatterns = 1000;

void Resolve(proto::Layer::Linear& linear, const Checker& check) {
  check.Given(linear.has_features(), "features", "10");
  check.Whole(linear.features(), "features", 1);
  if (!linear.has_bias()) linear.set_bias(true);
}

template <typename Layer>
void ResolveWindow(Layer& layer, const Checker& check) {
  check.Given(!layer.kernel().empty(), "kernel", "3");
  check.Pair(*layer.mutable_kernel(), "kernel", 1);
  check.Pair(*layer.mutable_stride(), "stride", 1);
  check.Pair(*layer.mutable_padding(), "padding", 0);
}

void Resolve(proto::Layer::Conv& conv, const Checker& check) {
  check.Given(conv.has_channels(), "channels", "32");
  check.Whole(conv.channels(), "channels", 1);
  ResolveWindow(conv, check);
  check.Pair(*conv.mutable_dilation(), "dilation", 1);
  if (!conv.has_groups()) conv.set_groups(1);
  check.Whole(conv.groups(), "groups", 1);
  if (!conv.has_bias()) conv.set_bias(true);
}

void Resolve(proto::Layer::Pool& pool, const Checker& check) {
  if (pool.stride().empty()) *pool.mutable_stride() = pool.kernel();
  ResolveWindow(pool, check);
  for (const int axis : {0, 1}) {
    check.That(pool.padding(axis) <= pool.kernel(axis) / 2, "padding",
               "must be at most half the kernel");
  }
}

template <typename Norm>
void ResolveEps(Norm& norm, const Checker& check) {
  if (!norm.has_eps()) norm.set_eps(1e-5);
  check.That(norm.eps() > 0, "eps", "must be above 0");
}

void Resolve(proto::Layer::BatchNorm& norm, const Checker& check) {
  if (!norm.has_momentum()) norm.set_momentum(0.1);
  check.Fraction(norm.momentum(), "momentum");
  ResolveEps(norm, check);
}

template <typename Norm>
void ResolveNorm(Norm& norm, bool affine, const Checker& check) {
  if (!norm.has_affine()) norm.set_affine(affine);
  ResolveEps(norm, check);
}

void Resolve(proto::Layer::GroupNorm& norm, const Checker& check) {
  check.Given(norm.has_groups(), "groups", "8");
  check.Whole(norm.groups(), "groups", 1);
  ResolveNorm(norm, /*affine=*/true, check);
}

void Resolve(proto::Layer::LeakyRelu& relu, const Checker& check) {
  if (!relu.has_slope()) relu.set_slope(0.01);
  check.NotNegative(relu.slope(), "slope");
}

void Resolve(proto::Layer::Dropout& dropout, const Checker& check) {
  if (!dropout.has_rate()) dropout.set_rate(0.5);
  check.That(dropout.rate() >= 0 && dropout.rate() < 1, "rate",
             "must be at least 0 and below 1, not ", dropout.rate());
}

void Resolve(Layers& layers, std::string_view key, const Checker& check) {
  for (int i = 0; i < layers.size(); ++i) {
    ResolveLayer(layers[i], check.Within(absl::StrCat(key, "[", i, "]")));
  }
}

void Resolve(proto::Layer::Residual& block, const Checker& check) {
  check.Given(!block.layers().empty(), "layers", "[conv: {channels: 32, kernel: 3, padding: 1}]");
  Resolve(*block.mutable_layers(), "layers", check);
  Resolve(*block.mutable_shortcut(), "shortcut", check);
}

// More than the limit if they are nested too deeply.
int64_t CountLayers(const Layers& layers, int depth) {
  if (depth > kMaxNesting) return kMaxLayers + 1;
  int64_t count = layers.size();
  for (const proto::Layer& layer : layers) {
    if (!layer.has_residual()) continue;
    count += CountLayers(layer.residual().layers(), depth + 1) +
             CountLayers(layer.residual().shortcut(), depth + 1);
  }
  return count;
}

}  // namespace

void ResolveLayer(proto::Layer& layer, const Checker& check) {
  const auto* kind = proto::Layer::descriptor()->FindFieldByNumber(layer.kind_case());
  if (kind == nullptr) return check.That(false, "", "the layer is empty; name one, such as 'relu'");
  const Checker within = check.Within(kind->name());
  if (layer.has_linear()) Resolve(*layer.mutable_linear(), within);
  if (layer.has_conv()) Resolve(*layer.mutable_conv(), within);
  if (layer.has_residual()) Resolve(*layer.mutable_residual(), within);
  if (layer.has_max_pool()) Resolve(*layer.mutable_max_pool(), within);
  if (layer.has_avg_pool()) Resolve(*layer.mutable_avg_pool(), within);
  if (layer.has_adaptive_avg_pool()) {
    within.Pair(*layer.mutable_adaptive_avg_pool()->mutable_size(), "size", 1);
  }
  if (layer.has_batch_norm()) Resolve(*layer.mutable_batch_norm(), within);
  if (layer.has_group_norm()) Resolve(*layer.mutable_group_norm(), within);
  if (layer.has_layer_norm()) ResolveNorm(*layer.mutable_layer_norm(), /*affine=*/true, within);
  if (layer.has_instance_norm()) {
    ResolveNorm(*layer.mutable_instance_norm(), /*affine=*/false, within);
  }
  if (layer.has_leaky_relu()) Resolve(*layer.mutable_leaky_relu(), within);
  if (layer.has_dropout()) Resolve(*layer.mutable_dropout(), within);
}

void ResolveModel(proto::Model& model, const Checker& check) {
  check.That(model.file().empty() == model.graph().empty(), "graph",
             "is filled in from 'file'; remove it");
  if (!model.file().empty()) {
    check.That(model.layers().empty() && model.preset().name() == 0, "file",
               "cannot go with 'layers' or 'preset'; remove one of them");
  } else if (model.has_preset()) {
    check.That(model.layers().empty(), "preset", "cannot go with 'layers'; remove one of them");
    ResolvePreset(model, check.Within("preset"));
  } else {
    check.Given(!model.layers().empty(), "layers", "[linear: {features: 10}]");
    check.That(CountLayers(model.layers(), 0) <= kMaxLayers, "layers", "the limit is ", kMaxLayers,
               " layers, nested ", kMaxNesting, " deep");
    Resolve(*model.mutable_layers(), "layers", check);
  }
  CheckLocation(model.init_from(), "init_from", check);
  check.That(!model.new_head() || !model.init_from().empty() || !model.file().empty(), "new_head",
             "goes with 'init_from'; add that, or remove it");
  check.That(model.freeze_size() <= kMaxPatterns, "freeze", "the limit is ", kMaxPatterns,
             " patterns");
}

}  // namespace tally
