#include "model/builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "job/optimizer_rules.h"
#include "model/modules.h"
#include "model/patterns.h"

namespace tally {
namespace {

using Kind = op::Activation::Kind;

// Of one value, for a whole slice. The libraries index with 32 bits.
constexpr int64_t kMaxValueSize = (int64_t{1} << 31) - 1;

template <typename Layer>
Window WindowOf(const Layer& layer) {
  return {{layer.kernel(0), layer.kernel(1)},
          {layer.stride(0), layer.stride(1)},
          {layer.padding(0), layer.padding(1)}};
}

absl::Status CheckImage(std::string_view kind, Dims in) {
  if (!in.flat) return absl::OkStatus();
  return InputError(kind, " needs an input of shape [channels, height, width], but gets ",
                    ShapeText(in.shape()), "; move it before 'flatten' and 'linear', or give ",
                    "'model.input' three numbers");
}

absl::Status CheckFlat(std::string_view reader, Dims in, std::string_view remedy) {
  if (in.flat) return absl::OkStatus();
  return InputError(reader, " needs a flat input such as ", ShapeText({in.size()}), ", but gets ",
                    ShapeText(in.shape()), "; ", remedy);
}

absl::Status CheckGroups(int64_t groups, int64_t channels) {
  if (channels % groups == 0) return absl::OkStatus();
  return InputError(Count(channels, "channel"), " cannot be split into ", groups,
                    " equal groups; change 'groups'");
}

absl::StatusOr<Dims> Slide(std::string_view kind, const Window& window, Dims in, int64_t channels) {
  RETURN_IF_ERROR(CheckImage(kind, in));
  const std::array padded{in.height + 2 * window.padding[0], in.width + 2 * window.padding[1]};
  const std::array reach{(window.kernel[0] - 1) * window.dilation[0] + 1,
                         (window.kernel[1] - 1) * window.dilation[1] + 1};
  if (padded[0] < reach[0] || padded[1] < reach[1]) {
    return InputError(kind, "'s kernel spans ", ShapeText(reach), ", more than its input ",
                      ShapeText(in.shape()),
                      "; use a smaller kernel, more padding, less pooling or a larger input");
  }
  const auto extent = [&](int axis) {
    return (padded[axis] - reach[axis]) / window.stride[axis] + 1;
  };
  return Dims{channels, extent(0), extent(1), /*flat=*/false};
}

template <typename Pool>
Pool PoolOf(const Window& window, Dims in, Dims out) {
  const auto axis = [&](int i, int64_t inputs, int64_t outputs) {
    return Axis{static_cast<int>(window.kernel[i]), static_cast<int>(window.stride[i]),
                static_cast<int>(window.padding[i]), static_cast<int>(inputs),
                static_cast<int>(outputs)};
  };
  return {axis(0, in.height, out.height), axis(1, in.width, out.width)};
}

class Builder {
 public:
  explicit Builder(const proto::Job& job) : job_(job) {}

  absl::StatusOr<Graph> Build() && {
    const auto& input = job_.model().input();
    const Dims dims =
        input.size() == 1 ? Dims{input[0]} : Dims{input[0], input[1], input[2], false};
    if (const absl::Status fits = CheckSize(dims); !fits.ok()) return Blame("model.input", fits);
    values_.push_back({.op = op::Input{}, .dims = dims, .kind = "input"});

    const std::vector<Module> modules = ModulesOf(job_.model());
    RETURN_IF_ERROR(Chain(modules, 0).status());
    const Dims out = values_.back().dims;
    if (const absl::Status flat = CheckFlat("the loss", out, "end the model with 'flatten'");
        !flat.ok()) {
      return Blame(modules.back().field, flat);
    }
    const auto& weights = job_.class_weights();
    if (!weights.empty() && weights.size() != out.size()) {
      return FieldError("class_weights", "has ", Count(weights.size(), "value"),
                        ", but the model has ", Count(out.size(), "output"), "; give one for each");
    }
    RETURN_IF_ERROR(Freeze());
    RETURN_IF_ERROR(AssignGroups());
    RETURN_IF_ERROR(MarkWholeTensors());
    absl::StatusOr<Layout> layout = Layout::Pack(std::move(tensors_));
    if (!layout.ok()) return Blame("model.layers", layout.status());
    return Graph{std::move(values_),     job_.loss(),
                 *std::move(layout),     std::move(initializers_),
                 job_.label_smoothing(), {weights.begin(), weights.end()}};
  }

 private:
  // Returns the value that comes out.
  absl::StatusOr<int> Chain(const std::vector<Module>& modules, int value) {
    for (const Module& module : modules) {
      std::vector<int> inputs = {value};
      if (module.layer.has_residual()) {
        ASSIGN_OR_RETURN(inputs[0], Chain(module.layers, value));
        ASSIGN_OR_RETURN(const int shortcut, Chain(module.shortcut, value));
        inputs.push_back(shortcut);
      }
      module_ = &module;
      const absl::StatusOr<int> output = Apply(module.layer, inputs);
      if (!output.ok()) {
        const bool is_preset = job_.model().has_preset();
        return Blame(module.field,
                     is_preset ? Prefixed(module.name, output.status()) : output.status());
      }
      value = *output;
      ++layers_;
    }
    return value;
  }

  absl::Status CheckSize(Dims dims) const {
    if (Elements({job_.batch().slice(), dims.channels, dims.height, dims.width}) <= kMaxValueSize) {
      return absl::OkStatus();
    }
    return InputError("a slice of ", job_.batch().slice(), " with shape ", ShapeText(dims.shape()),
                      " passes the limit of 2^31 values; lower 'batch.slice' or the shape");
  }

  // The value owns the tensors that have been added since the one before.
  absl::StatusOr<int> Append(Op op, const std::vector<int>& inputs, Dims dims) {
    RETURN_IF_ERROR(CheckSize(dims));
    const Range tensors{values_.back().tensors.hi, tensors_.tensors_size()};
    values_.push_back({op, inputs, dims, tensors, module_->name, std::string(module_->kind())});
    return static_cast<int>(values_.size()) - 1;
  }

  absl::StatusOr<int> Apply(const proto::Layer& layer, const std::vector<int>& inputs) {
    const Dims in = values_[inputs[0]].dims;
    const std::string_view kind = module_->kind();
    switch (layer.kind_case()) {
      case proto::Layer::kLinear: {
        RETURN_IF_ERROR(CheckFlat(kind, in, "put 'flatten' before it"));
        const int64_t features = layer.linear().features();
        const auto [weight, bias] = AddAffine({features, in.channels}, layer.linear().bias());
        return Append(op::Linear{weight, bias}, inputs, {features});
      }
      case proto::Layer::kConv:
        return ApplyConv(layer.conv(), inputs[0]);
      case proto::Layer::kResidual:
        return ApplyAdd(inputs);
      case proto::Layer::kMaxPool:
        return ApplyPool<op::MaxPool>(layer.max_pool(), inputs[0]);
      case proto::Layer::kAvgPool:
        return ApplyPool<op::AvgPool>(layer.avg_pool(), inputs[0]);
      case proto::Layer::kAdaptiveAvgPool: {
        RETURN_IF_ERROR(CheckImage(kind, in));
        const auto& size = layer.adaptive_avg_pool().size();
        const Dims out{in.channels, size[0], size[1], /*flat=*/false};
        return Append(PoolOf<op::AvgPool>({}, in, out), inputs, out);
      }
      case proto::Layer::kBatchNorm:
        return Append(AddBatchNorm(layer.batch_norm(), in.channels), inputs, in);
      case proto::Layer::kInstanceNorm:
        RETURN_IF_ERROR(CheckImage(kind, in));
        return ApplyNorm(layer.instance_norm(), in.channels, {in.channels}, inputs[0]);
      case proto::Layer::kGroupNorm:
        return ApplyNorm(layer.group_norm(), layer.group_norm().groups(), {in.channels}, inputs[0]);
      case proto::Layer::kLayerNorm:
        return ApplyLayerNorm(layer.layer_norm(), inputs[0]);
      case proto::Layer::kRelu:
        return Append(op::Activation{Kind::kRelu}, inputs, in);
      case proto::Layer::kLeakyRelu:
        return Append(op::Activation{Kind::kRelu, static_cast<float>(layer.leaky_relu().slope())},
                      inputs, in);
      case proto::Layer::kTanh:
        return Append(op::Activation{Kind::kTanh}, inputs, in);
      case proto::Layer::kSigmoid:
        return Append(op::Activation{Kind::kSigmoid}, inputs, in);
      case proto::Layer::kGelu:
        return Append(op::Activation{Kind::kGelu}, inputs, in);
      case proto::Layer::kFlatten:
        return Append(op::Reshape{}, inputs, {in.size()});
      case proto::Layer::kDropout:
        return Append(op::Dropout{static_cast<float>(layer.dropout().rate()), job_.seed(), layers_},
                      inputs, in);
      case proto::Layer::KIND_NOT_SET:
        break;
    }
    return InputError("this release of tally does not know the layer");
  }

  absl::StatusOr<int> ApplyConv(const proto::Layer::Conv& conv, int input) {
    const Dims in = values_[input].dims;
    Window window = WindowOf(conv);
    window.dilation = {conv.dilation(0), conv.dilation(1)};
    ASSIGN_OR_RETURN(const Dims out, Slide("conv", window, in, conv.channels()));
    RETURN_IF_ERROR(CheckGroups(conv.groups(), in.channels));
    RETURN_IF_ERROR(CheckGroups(conv.groups(), out.channels));
    const auto [weight, bias] =
        AddAffine({out.channels, in.channels / conv.groups(), window.kernel[0], window.kernel[1]},
                  conv.bias());
    return Append(op::Conv{window, weight, bias, conv.groups()}, {input}, out);
  }

  absl::StatusOr<int> ApplyAdd(const std::vector<int>& inputs) {
    const Dims main = values_[inputs[0]].dims;
    const Dims shortcut = values_[inputs[1]].dims;
    if (main.shape() == shortcut.shape()) return Append(op::Add{}, inputs, main);
    return InputError("the block's layers give ", ShapeText(main.shape()),
                      ", but its shortcut gives ", ShapeText(shortcut.shape()),
                      "; pad its convolutions, or give 'shortcut' a layer that makes that shape");
  }

  template <typename Pool>
  absl::StatusOr<int> ApplyPool(const proto::Layer::Pool& pool, int input) {
    const Dims in = values_[input].dims;
    ASSIGN_OR_RETURN(const Dims out, Slide(module_->kind(), WindowOf(pool), in, in.channels));
    return Append(PoolOf<Pool>(WindowOf(pool), in, out), {input}, out);
  }

  // `shape` is that of its tensors.
  template <typename Norm>
  absl::StatusOr<int> ApplyNorm(const Norm& norm, int64_t groups, const Shape& shape, int input) {
    const Dims in = values_[input].dims;
    RETURN_IF_ERROR(CheckGroups(groups, in.channels));
    if (in.size() == groups) {
      return InputError(module_->kind(), " would normalise each value of ", ShapeText(in.shape()),
                        " alone, and so lose it; remove the layer, or use fewer groups");
    }
    op::GroupNorm op{groups, static_cast<float>(norm.eps())};
    if (norm.affine()) {
      op.weight = AddTensor("weight", shape, {1});
      op.bias = AddTensor("bias", shape, {0});
    }
    return Append(op, {input}, in);
  }

  // Each value has a weight of its own, so an image is flattened meanwhile.
  absl::StatusOr<int> ApplyLayerNorm(const proto::Layer::LayerNorm& norm, int input) {
    const Dims in = values_[input].dims;
    if (in.flat) return ApplyNorm(norm, 1, in.shape(), input);
    ASSIGN_OR_RETURN(const int flat, Append(op::Reshape{}, {input}, {in.size()}));
    ASSIGN_OR_RETURN(const int normal, ApplyNorm(norm, 1, in.shape(), flat));
    return Append(op::Reshape{}, {normal}, in);
  }

  // By default PyTorch draws both weight and bias from ±1/sqrt(fan-in).
  std::pair<int, std::optional<int>> AddAffine(const Shape& shape, bool with_bias) {
    const auto fan_in = static_cast<double>(Elements(absl::MakeConstSpan(shape).subspan(1)));
    const Initializer uniform{.spread = static_cast<float>(1 / std::sqrt(fan_in))};
    const Initializer normal{.spread = module_->deviation, .normal = true};
    const bool is_normal = normal.spread > 0;
    const int weight = AddTensor("weight", shape, is_normal ? normal : uniform);
    if (!with_bias) return {weight, std::nullopt};
    return {weight, AddTensor("bias", {shape[0]}, is_normal ? Initializer() : uniform)};
  }

  op::BatchNorm AddBatchNorm(const proto::Layer::BatchNorm& norm, int64_t channels) {
    const auto statistic = [&](std::string_view name, float start) {
      const int tensor = AddTensor(name, {channels}, {start}, proto::Tensor::STATISTIC);
      tensors_.mutable_tensors(tensor)->set_momentum(norm.momentum());
      return tensor;
    };
    return {.eps = static_cast<float>(norm.eps()),
            .weight = AddTensor("weight", {channels}, {1}),
            .bias = AddTensor("bias", {channels}, {0}),
            .running_mean = statistic("running_mean", 0),
            .running_var = statistic("running_var", 1),
            .batches = AddTensor("num_batches_tracked", {}, {0}, proto::Tensor::COUNTER)};
  }

  int AddTensor(std::string_view name, const Shape& shape, Initializer initializer,
                proto::Tensor::Role role = proto::Tensor::PARAMETER) {
    proto::Tensor& tensor = *tensors_.add_tensors();
    tensor.set_name(absl::StrCat(module_->name, ".", name));
    tensor.mutable_shape()->Add(shape.begin(), shape.end());
    tensor.set_role(role);
    initializers_.push_back(initializer);
    if (role == proto::Tensor::PARAMETER) {
      parameters_.push_back(&tensor);
      names_.push_back({tensor.name(), absl::StrCat(module_->kind(), ".", name)});
    }
    return tensors_.tensors_size() - 1;
  }

  absl::Status Freeze() {
    const absl::StatusOr<std::vector<bool>> frozen = Pick(job_.model().freeze(), names_);
    if (!frozen.ok()) return Blame("model.freeze", frozen.status());
    if (!frozen->empty() && std::ranges::count(*frozen, false) == 0) {
      return FieldError("model.freeze", "leaves nothing to train; add a pattern such as \"!",
                        names_.back().name, "\"");
    }
    for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i]->set_frozen((*frozen)[i]);

    for (Graph::Value& value : values_) {
      const auto first = tensors_.mutable_tensors()->begin();
      const std::ranges::subrange own(first + value.tensors.lo, first + value.tensors.hi);
      value.trains = std::ranges::any_of(own, [](const proto::Tensor& tensor) {
        return tensor.role() == proto::Tensor::PARAMETER && !tensor.frozen();
      });
      if (value.trains) continue;
      for (proto::Tensor& tensor : own) tensor.set_frozen(true);
    }
    return absl::OkStatus();
  }

  absl::Status AssignGroups() {
    for (int group = job_.optimizer().groups_size(); group-- > 0;) {
      const auto picked = Pick(job_.optimizer().groups(group).match(), names_);
      if (!picked.ok())
        return Blame(absl::StrCat("optimizer.groups[", group, "]"), picked.status());
      for (size_t i = 0; i < parameters_.size(); ++i) {
        if ((*picked)[i]) parameters_[i]->set_group(group + 1);
      }
    }
    return absl::OkStatus();
  }

  absl::Status MarkWholeTensors() {
    for (proto::Tensor* tensor : parameters_) {
      const int group = tensor->group() - 1;
      const bool has_own = group >= 0 && job_.optimizer().groups(group).has_optimizer();
      const absl::Status marked = MarkIfWhole(
          has_own ? job_.optimizer().groups(group).optimizer() : job_.optimizer(), *tensor);
      if (!marked.ok())
        return Blame(has_own ? absl::StrCat("optimizer.groups[", group, "]") : "optimizer", marked);
    }
    return absl::OkStatus();
  }

  const proto::Job& job_;
  const Module* module_ = nullptr;  // The one being applied.
  int layers_ = 0;                  // Applied so far.
  std::vector<Graph::Value> values_;
  proto::Layout tensors_;
  std::vector<Initializer> initializers_;
  std::vector<proto::Tensor*> parameters_;
  std::vector<TensorNames> names_;  // Of the same.
};

}  // namespace

absl::StatusOr<Graph> BuildGraph(const proto::Job& job) { return Builder(job).Build(); }

}  // namespace tally
