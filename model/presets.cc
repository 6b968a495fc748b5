#include "model/presets.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "job/model_rules.h"
#include "job/yaml_proto.h"

namespace tally {
namespace {

using Modules = std::vector<Module>;
using Preset = proto::Model::Preset;

// `text` is the layer as a job would give it.
template <typename... Pieces>
Module Layer(std::string name, const Pieces&... text) {
  Module module{std::move(name), "model.preset"};
  FieldOrigins origins;
  absl::Status status = ParseYaml(absl::StrCat(text...), "", module.layer, origins);
  ResolveLayer(module.layer, Checker("", status));
  CHECK_OK(status);
  return module;
}

// He's initialisation, by fan-out.
Module Conv(std::string name, int channels, int kernel, int stride, bool bias = false) {
  Module conv =
      Layer(std::move(name), "conv: {channels: ", channels, ", kernel: ", kernel,
            ", stride: ", stride, ", padding: ", kernel / 2, ", bias: ", bias ? "true}" : "false}");
  conv.deviation = static_cast<float>(std::sqrt(2.0 / (channels * kernel * kernel)));
  return conv;
}

Module Linear(std::string name, int64_t features, float deviation = 0) {
  Module linear = Layer(std::move(name), "linear: {features: ", features, "}");
  linear.deviation = deviation;
  return linear;
}

struct Filter {
  int channels;
  int kernel;
  int stride;
};

Module Block(const std::string& name, const std::vector<Filter>& filters, bool projects,
             int stride) {
  Module block{name, "model.preset"};
  block.layer.mutable_residual();
  for (size_t i = 1; i <= filters.size(); ++i) {
    const Filter& filter = filters[i - 1];
    if (i > 1) block.layers.push_back(Layer(name + ".relu", "relu"));
    block.layers.push_back(
        Conv(absl::StrCat(name, ".conv", i), filter.channels, filter.kernel, filter.stride));
    block.layers.push_back(Layer(absl::StrCat(name, ".bn", i), "batch_norm"));
  }
  if (projects) {
    block.shortcut = {Conv(name + ".downsample.0", filters.back().channels, 1, stride),
                      Layer(name + ".downsample.1", "batch_norm")};
  }
  return block;
}

Modules ResNet(std::array<int, 4> blocks, bool bottleneck, int64_t classes) {
  Modules model = {Conv("conv1", 64, 7, 2), Layer("bn1", "batch_norm"), Layer("relu", "relu"),
                   Layer("maxpool", "max_pool: {kernel: 3, stride: 2, padding: 1}")};
  for (int stage = 0; stage < 4; ++stage) {
    for (int i = 0; i < blocks[stage]; ++i) {
      const std::string name = absl::StrCat("layer", stage + 1, ".", i);
      const int width = 64 << stage;
      const int stride = stage > 0 && i == 0 ? 2 : 1;
      const auto filters =
          bottleneck ? std::vector<Filter>{{width, 1, 1}, {width, 3, stride}, {4 * width, 1, 1}}
                     : std::vector<Filter>{{width, 3, stride}, {width, 3, 1}};
      model.push_back(Block(name, filters, i == 0 && (stage > 0 || bottleneck), stride));
      model.push_back(Layer(name + ".relu", "relu"));
    }
  }
  model.insert(model.end(), {Layer("avgpool", "adaptive_avg_pool"), Layer("flatten", "flatten"),
                             Linear("fc", classes)});
  return model;
}

Modules Vgg16(int64_t classes) {
  Modules model;
  const auto next = [&] { return absl::StrCat("features.", model.size()); };
  for (const auto& [channels, convs] : {std::pair{64, 2}, {128, 2}, {256, 3}, {512, 3}, {512, 3}}) {
    for (int i = 0; i < convs; ++i) {
      model.push_back(Conv(next(), channels, 3, 1, /*bias=*/true));
      model.push_back(Layer(next(), "batch_norm"));
      model.push_back(Layer(next(), "relu"));
    }
    model.push_back(Layer(next(), "max_pool: {kernel: 2}"));
  }
  static constexpr float kDeviation = 0.01F;
  model.insert(model.end(),
               {Layer("avgpool", "adaptive_avg_pool: {size: 7}"), Layer("flatten", "flatten"),
                Linear("classifier.0", 4096, kDeviation), Layer("classifier.1", "relu"),
                Layer("classifier.2", "dropout"), Linear("classifier.3", 4096, kDeviation),
                Layer("classifier.4", "relu"), Layer("classifier.5", "dropout"),
                Linear("classifier.6", classes, kDeviation)});
  return model;
}

}  // namespace

Modules PresetModules(const Preset& preset) {
  if (preset.name() == Preset::VGG16_BN) return Vgg16(preset.classes());
  return ResNet(preset.name() == Preset::RESNET18 ? std::array{2, 2, 2, 2} : std::array{3, 4, 6, 3},
                /*bottleneck=*/preset.name() == Preset::RESNET50, preset.classes());
}

}  // namespace tally
