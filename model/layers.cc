#include "model/layers.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "common/base/text.h"
#include "model/modules.h"
#include "model/ops/op.h"

namespace tally {
namespace {

using Value = GraphBuilder::Value;
using Tensors = std::vector<GraphBuilder::Tensor>;

Shape ListOf(const google::protobuf::RepeatedField<int64_t>& sizes) {
  return {sizes.begin(), sizes.end()};
}

template <typename Layer>
Attributes WindowOf(const Layer& layer) {
  return {{"kernel", ListOf(layer.kernel())},
          {"stride", ListOf(layer.stride())},
          {"padding", ListOf(layer.padding())}};
}

// By default PyTorch draws both weight and bias from ±1/sqrt(fan-in).
Tensors WeightAndBias(const Module& module, int64_t fan_in, bool with_bias) {
  const proto::Initializer uniform =
      Uniform(static_cast<float>(1 / std::sqrt(static_cast<double>(fan_in))));
  const bool is_normal = module.deviation > 0;
  Tensors tensors = {{"weight", is_normal ? Normal(module.deviation) : uniform}};
  if (with_bias) tensors.push_back({"bias", is_normal ? Constant(0) : uniform});
  return tensors;
}

class Lowering {
 public:
  Lowering(const proto::Job& job, GraphBuilder& graph) : job_(job), graph_(graph) {}

  Value Chain(const std::vector<Module>& modules, Value x) {
    for (const Module& module : modules) {
      // Without a residual block, both are empty.
      const Value main = Chain(module.layers, x);
      const Value shortcut = Chain(module.shortcut, x);
      graph_.Begin(module.name, std::string(module.kind()));
      graph_.BlameOn(module.field, job_.model().has_preset());
      x = module.layer.has_residual() ? Join(main, shortcut) : Apply(module, x);
      ++layers_;
    }
    return x;
  }

 private:
  Value Apply(const Module& module, const Value& x) {
    const proto::Layer& layer = module.layer;
    const int64_t channels = x.type.shape[0];
    switch (layer.kind_case()) {
      case proto::Layer::kLinear:
        return graph_.Add("linear", {x}, {{"features", layer.linear().features()}},
                          WeightAndBias(module, channels, layer.linear().bias()));
      case proto::Layer::kConv:
        return Conv(module, x);
      case proto::Layer::kMaxPool:
        return graph_.Add("max_pool", {x}, WindowOf(layer.max_pool()));
      case proto::Layer::kAvgPool:
        return graph_.Add("avg_pool", {x}, WindowOf(layer.avg_pool()));
      case proto::Layer::kAdaptiveAvgPool:
        return graph_.Add("avg_pool", {x}, {{"size", ListOf(layer.adaptive_avg_pool().size())}});
      case proto::Layer::kBatchNorm:
        return BatchNorm(layer.batch_norm(), x);
      case proto::Layer::kInstanceNorm:
        if (const absl::Status fits = CheckImage(x.type); !fits.ok())
          graph_.Fail(InputError(module.kind(), " ", fits.message()));
        return GroupNorm(layer.instance_norm(), channels, {channels}, x);
      case proto::Layer::kGroupNorm:
        return GroupNorm(layer.group_norm(), layer.group_norm().groups(), {channels}, x);
      case proto::Layer::kLayerNorm:
        return LayerNorm(layer.layer_norm(), x);
      case proto::Layer::kLeakyRelu:
        return graph_.Add("activation", {x},
                          {{"function", "relu"}, {"slope", layer.leaky_relu().slope()}});
      case proto::Layer::kRelu:
      case proto::Layer::kTanh:
      case proto::Layer::kSigmoid:
      case proto::Layer::kGelu:
        return graph_.Add("activation", {x}, {{"function", std::string(module.kind()).c_str()}});
      case proto::Layer::kFlatten:
        return Flatten(x);
      case proto::Layer::kDropout:
        return graph_.Add(
            "dropout", {x},
            {{"rate", layer.dropout().rate()}, {"seed", job_.seed()}, {"layer", layers_}});
      case proto::Layer::kResidual:
      case proto::Layer::KIND_NOT_SET:
        break;
    }
    graph_.Fail(InputError("this release of tally does not know the layer"));
    return x;
  }

  Value Conv(const Module& module, const Value& x) {
    const proto::Layer::Conv& conv = module.layer.conv();
    Attributes attributes = WindowOf(conv);
    attributes.insert({{"channels", conv.channels()},
                       {"dilation", ListOf(conv.dilation())},
                       {"groups", conv.groups()}});
    const int64_t fan_in =
        Elements({x.type.shape[0] / conv.groups(), conv.kernel(0), conv.kernel(1)});
    return graph_.Add("conv", {x}, attributes, WeightAndBias(module, fan_in, conv.bias()));
  }

  Value Join(const Value& main, const Value& shortcut) {
    if (main.type != shortcut.type) {
      graph_.Fail(
          InputError("the block's layers give ", ShapeText(main.type.shape),
                     ", but its shortcut gives ", ShapeText(shortcut.type.shape),
                     "; pad its convolutions, or give 'shortcut' a layer that makes that shape"));
    }
    return graph_.Add("add", {main, shortcut});
  }

  Value BatchNorm(const proto::Layer::BatchNorm& norm, const Value& x) {
    return graph_.Add("batch_norm", {x}, {{"eps", norm.eps()}},
                      {{"weight", Constant(1)},
                       {"bias", Constant(0)},
                       {"running_mean", Constant(0), "", proto::Tensor::STATISTIC, norm.momentum()},
                       {"running_var", Constant(1), "", proto::Tensor::STATISTIC, norm.momentum()},
                       {"num_batches_tracked", Constant(0), "", proto::Tensor::COUNTER}});
  }

  // `stored` is the shape of its tensors.
  template <typename Norm>
  Value GroupNorm(const Norm& norm, int64_t groups, const Shape& stored, const Value& x) {
    return graph_.Add(
        "group_norm", {x}, {{"groups", groups}, {"eps", norm.eps()}, {"stored", stored}},
        norm.affine() ? Tensors{{"weight", Constant(1)}, {"bias", Constant(0)}} : Tensors());
  }

  // Each value has a weight of its own, so an image is flattened meanwhile.
  Value LayerNorm(const proto::Layer::LayerNorm& norm, const Value& x) {
    if (!x.type.is_image) return GroupNorm(norm, 1, x.type.shape, x);
    return graph_.Add("reshape", {GroupNorm(norm, 1, x.type.shape, Flatten(x))},
                      {{"shape", x.type.shape}, {"image", true}});
  }

  Value Flatten(const Value& x) {
    return graph_.Add("reshape", {x}, {{"shape", Shape{x.type.size()}}});
  }

  const proto::Job& job_;
  GraphBuilder& graph_;
  int layers_ = 0;  // Applied so far. It keys a dropout's draws.
};

}  // namespace

Value AddLayers(const proto::Job& job, Value input, GraphBuilder& graph) {
  Value out = Lowering(job, graph).Chain(ModulesOf(job.model()), std::move(input));
  if (out.type.is_image) {
    graph.Fail(InputError("the loss needs a flat input such as ", ShapeText({out.type.size()}),
                          ", but gets ", ShapeText(out.type.shape),
                          "; end the model with 'flatten'"));
  }
  return out;
}

}  // namespace tally
