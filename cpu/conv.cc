#include "cpu/kernels.h"
#include "cpu/own_convs.h"

namespace tally::cpu {
namespace {

Desc FilterDesc(const op::Conv& op, const OpSpec& spec) {
  const auto [height, width] = op.window.kernel;
  const int64_t out = spec.out.channels / op.groups;
  const int64_t in = spec.in.channels / op.groups;
  return op.groups == 1 ? FloatDesc({out, in, height, width}, Tag::oihw)
                        : FloatDesc({op.groups, out, in, height, width}, Tag::goihw);
}

// The operands of one convolution, from which its three primitives are chosen.
//
// Activations stay NHWC, but each primitive picks its own format for the filter: with a plain one,
// oneDNN's weight gradient is up to eight times slower on narrow layers.
struct Problem {
  Problem(const op::Conv& op, const OpSpec& spec)
      : x(ValueDesc(spec.examples, spec.in)),
        y(ValueDesc(spec.examples, spec.out)),
        plain_filter(FilterDesc(op, spec)),
        any_filter(FloatDesc(plain_filter.get_dims(), Tag::any)),
        bias(op.bias ? FloatDesc({spec.out.channels}, Tag::a) : Desc()),
        stride(Pair(op.window.stride)),
        gaps({op.window.dilation[0] - 1, op.window.dilation[1] - 1}),
        padding(Pair(op.window.padding)),
        forward(Device(), ForwardKind(spec), kDirect, x, any_filter, bias, y, stride, gaps, padding,
                padding, Attributes()) {}

  dnnl::convolution_backward_data::primitive_desc ToInput() const {
    return {Device(), kDirect, x,       any_filter, y,           stride,
            gaps,     padding, padding, forward,    Attributes()};
  }

  dnnl::convolution_backward_weights::primitive_desc ToFilter() const {
    return {Device(), kDirect, x,       any_filter, bias,    y,
            stride,   gaps,    padding, padding,    forward, Attributes()};
  }

  static constexpr dnnl::algorithm kDirect = dnnl::algorithm::convolution_direct;
  Desc x, y, plain_filter, any_filter, bias;
  dnnl::memory::dims stride, gaps, padding;
  dnnl::convolution_forward::primitive_desc forward;
};

// A filter in one primitive's format, reordered once per version for all lanes.
class PackedFilter {
 public:
  PackedFilter(int tensor, const Desc& plain, const Desc& packed, PlanContext context)
      : tensor_(tensor),
        packing_(context.packings.Request(tensor, packed, FloatsIn(packed))),
        pack_(Primitive::Reorder(context.resources, plain, packed)) {}

  const float* Get(const Pass& pass) const {
    return pass.weights.Packed(packing_, 1, [&](int64_t /*piece*/, float* packed) {
      pack_({pass.Weight(tensor_), packed});
    });
  }

 private:
  int tensor_;
  int packing_;
  Primitive pack_;
};

class Conv final : public Kernel {
 public:
  Conv(const op::Conv& op, const OpSpec& spec, const Problem& problem, PlanContext context)
      : op_(op),
        spec_(spec),
        staging_(context.resources.staging),
        filter_(op.weight, problem.plain_filter, problem.forward.weights_desc(), context),
        forward_(context.resources, problem.forward,
                 {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}) {
    if (spec.trains) {
      const auto desc = problem.ToFilter();
      staging_.Reserve(desc.diff_weights_desc());
      to_filter_ = {
          {context.resources,
           desc,
           {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS}},
          Primitive::Reorder(context.resources, desc.diff_weights_desc(), problem.plain_filter)};
    }
    if (spec.dx != nullptr) {
      const auto desc = problem.ToInput();
      to_input_ = {
          {op.weight, problem.plain_filter, desc.weights_desc(), context},
          {context.resources, desc, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}}};
    }
  }

  void Forward(const Pass& pass) override {
    forward_({spec_.x, filter_.Get(pass), pass.Weight(op_.bias), spec_.y});
  }

  void Backward(const Pass& pass) override {
    if (to_filter_) {
      to_filter_->run({spec_.x, spec_.dy, staging_.data(), pass.Gradient(op_.bias)});
      to_filter_->unpack({staging_.data(), pass.Gradient(op_.weight)});
    }
    if (to_input_) to_input_->run({spec_.dy, to_input_->filter.Get(pass), spec_.dx});
  }

 private:
  struct ToFilter {
    Primitive run;
    Primitive unpack;
  };
  struct ToInput {
    PackedFilter filter;
    Primitive run;
  };

  op::Conv op_;
  OpSpec spec_;
  Scratch& staging_;
  PackedFilter filter_;
  Primitive forward_;
  std::optional<ToFilter> to_filter_;
  std::optional<ToInput> to_input_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::Conv& op, const OpSpec& spec, PlanContext context) {
  if (TakesWinograd(op, spec, context.options)) return PlanWinograd(op, spec, context);
  if (AllowsOwnConv(op, context.options) && SuitsTaps(spec)) return PlanTaps(op, spec, context);
  return WithRelu(std::make_unique<Conv>(op, spec, Problem(op, spec), context), ReluLeft::kBoth,
                  spec, context);
}

}  // namespace tally::cpu
