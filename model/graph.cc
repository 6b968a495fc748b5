#include "model/graph.h"

#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "common/errors.h"

namespace tally {
namespace {

// Of one value, for a whole slice. The libraries index with 32 bits.
constexpr int64_t kMaxValueSize = (int64_t{1} << 31) - 1;

template <typename Layer>
Window WindowOf(const Layer& layer) {
  return {{layer.kernel(0), layer.kernel(1)},
          {layer.stride(0), layer.stride(1)},
          {layer.padding(0), layer.padding(1)}};
}

absl::StatusOr<Dims> Slide(std::string_view kind, const Window& window, Dims in, int64_t channels) {
  if (in.flat) {
    return InputError(kind, " needs an input of shape [channels, height, width], but gets ",
                      ShapeText(in.shape()), "; move it before 'flatten' and 'linear', or give ",
                      "'model.input' three numbers");
  }
  const std::array padded{in.height + 2 * window.padding[0], in.width + 2 * window.padding[1]};
  if (padded[0] < window.kernel[0] || padded[1] < window.kernel[1]) {
    return InputError(kind, "'s kernel ", ShapeText(window.kernel), " is larger than its input ",
                      ShapeText(in.shape()),
                      "; use a smaller kernel, more padding or less pooling");
  }
  const auto extent = [&](int axis) {
    return (padded[axis] - window.kernel[axis]) / window.stride[axis] + 1;
  };
  return Dims{channels, extent(0), extent(1), /*flat=*/false};
}

absl::Status CheckFlat(std::string_view reader, Dims in, std::string_view remedy) {
  if (in.flat) return absl::OkStatus();
  return InputError(reader, " needs a flat input such as ", ShapeText({in.size()}), ", but gets ",
                    ShapeText(in.shape()), "; ", remedy);
}

class Builder {
 public:
  explicit Builder(const proto::Job& job) : job_(job) {}

  absl::StatusOr<Graph> Build() && {
    const auto& input = job_.model().input();
    const Dims dims =
        input.size() == 1 ? Dims{input[0]} : Dims{input[0], input[1], input[2], false};
    if (absl::Status status = Append({op::Input{}, {}, dims, {}, "model.input"}); !status.ok()) {
      return Blame("model.input", status);
    }
    for (layer_ = 0; layer_ < job_.model().layers_size(); ++layer_) {
      absl::StatusOr<Graph::Value> value = Apply(job_.model().layers(layer_), Last());
      absl::Status status = value.ok() ? Append(*std::move(value)) : value.status();
      if (status.ok() && layer_ + 1 == job_.model().layers_size()) {
        status = CheckFlat("the loss", values_.back().dims, "end the model with 'flatten'");
      }
      if (!status.ok()) return Blame(Field(), status);
    }
    absl::StatusOr<Layout> layout = Layout::Pack(std::move(tensors_));
    if (!layout.ok()) return Blame("model.layers", layout.status());
    return Graph{std::move(values_), job_.loss(), *std::move(layout), std::move(initializers_)};
  }

 private:
  int Last() const { return static_cast<int>(values_.size()) - 1; }
  std::string Field() const { return absl::StrCat("model.layers[", layer_, "]"); }

  absl::Status Append(Graph::Value value) {
    const Dims& dims = value.dims;
    if (Elements({job_.batch().slice(), dims.channels, dims.height, dims.width}) > kMaxValueSize) {
      return InputError("a slice of ", job_.batch().slice(), " with shape ",
                        ShapeText(dims.shape()),
                        " passes the limit of 2^31 values; lower 'batch.slice' or the shape");
    }
    values_.push_back(std::move(value));
    return absl::OkStatus();
  }

  absl::StatusOr<Graph::Value> Apply(const proto::Layer& layer, int input) {
    using Kind = op::Activation::Kind;
    const Dims in = values_[input].dims;
    const auto value = [&, first_tensor = tensors_.tensors_size()](Op op, Dims out) {
      const auto kind = proto::Layer::descriptor()->FindFieldByNumber(layer.kind_case())->name();
      const Range tensors{first_tensor, tensors_.tensors_size()};
      return Graph::Value{op, {input}, out, tensors, absl::StrCat(Field(), " (", kind, ")")};
    };
    switch (layer.kind_case()) {
      case proto::Layer::kLinear: {
        RETURN_IF_ERROR(CheckFlat("linear", in, "put 'flatten' before it"));
        const int64_t features = layer.linear().features();
        const auto [weight, bias] = AddAffine({features, in.channels}, layer.linear().bias());
        return value(op::Linear{weight, bias}, {features});
      }
      case proto::Layer::kConv: {
        const Window window = WindowOf(layer.conv());
        ASSIGN_OR_RETURN(const Dims out, Slide("conv", window, in, layer.conv().channels()));
        const auto [weight, bias] = AddAffine(
            {out.channels, in.channels, window.kernel[0], window.kernel[1]}, layer.conv().bias());
        return value(op::Conv{window, weight, bias}, out);
      }
      case proto::Layer::kMaxPool: {
        const Window window = WindowOf(layer.max_pool());
        ASSIGN_OR_RETURN(const Dims out, Slide("max_pool", window, in, in.channels));
        return value(op::MaxPool{window}, out);
      }
      case proto::Layer::kBatchNorm:
        return value(AddBatchNorm(layer.batch_norm(), in.channels), in);
      case proto::Layer::kRelu:
        return value(op::Activation{Kind::kRelu}, in);
      case proto::Layer::kTanh:
        return value(op::Activation{Kind::kTanh}, in);
      case proto::Layer::kSigmoid:
        return value(op::Activation{Kind::kSigmoid}, in);
      case proto::Layer::kFlatten:
        return value(op::Flatten{}, {in.size()});
      case proto::Layer::kDropout:
        return value(op::Dropout{static_cast<float>(layer.dropout().rate()), job_.seed(), layer_},
                     in);
      case proto::Layer::KIND_NOT_SET:
        break;
    }
    return InputError("this release of tally does not know the layer");
  }

  // PyTorch draws both weight and bias from ±1/sqrt(fan-in).
  std::pair<int, std::optional<int>> AddAffine(const Shape& shape, bool with_bias) {
    const auto fan_in = static_cast<double>(Elements(absl::MakeConstSpan(shape).subspan(1)));
    const Initializer uniform{.spread = static_cast<float>(1 / std::sqrt(fan_in))};
    const int weight = AddTensor("weight", shape, uniform);
    if (!with_bias) return {weight, std::nullopt};
    return {weight, AddTensor("bias", {shape[0]}, uniform)};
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
    tensor.set_name(absl::StrCat(layer_, ".", name));
    tensor.mutable_shape()->Add(shape.begin(), shape.end());
    tensor.set_role(role);
    initializers_.push_back(initializer);
    return tensors_.tensors_size() - 1;
  }

  const proto::Job& job_;
  int layer_ = 0;
  std::vector<Graph::Value> values_;
  proto::Layout tensors_;
  std::vector<Initializer> initializers_;
};

}  // namespace

absl::StatusOr<Graph> BuildGraph(const proto::Job& job) { return Builder(job).Build(); }

}  // namespace tally
