#include "cpu/kernels.h"
#include "cpu/own_convs.h"

namespace tally::cpu {
namespace {

Desc FilterDesc(const op::Conv& op, const Site& site) {
  const auto [height, width] = op.window.kernel;
  const int64_t out = site.out.channels / op.groups;
  const int64_t in = site.in.channels / op.groups;
  return op.groups == 1 ? FloatDesc({out, in, height, width}, Tag::oihw)
                        : FloatDesc({op.groups, out, in, height, width}, Tag::goihw);
}

// The operands of one convolution, from which its three primitives are chosen.
//
// Activations stay NHWC, but each primitive picks its own format for the filter: with a plain one,
// oneDNN's weight gradient is up to eight times slower on narrow layers.
struct Problem {
  Problem(const op::Conv& op, const Site& site)
      : x(ValueDesc(site.examples, site.in)),
        y(ValueDesc(site.examples, site.out)),
        plain_filter(FilterDesc(op, site)),
        any_filter(FloatDesc(plain_filter.get_dims(), Tag::any)),
        bias(op.bias ? FloatDesc({site.out.channels}, Tag::a) : Desc()),
        stride(Pair(op.window.stride)),
        gaps({op.window.dilation[0] - 1, op.window.dilation[1] - 1}),
        padding(Pair(op.window.padding)),
        forward(Device(), ForwardKind(site), kDirect, x, any_filter, bias, y, stride, gaps, padding,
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
  PackedFilter(int tensor, const Desc& plain, const Desc& packed, Workshop shop)
      : tensor_(tensor),
        packing_(shop.packings.Request(tensor, packed, FloatsIn(packed))),
        pack_(Primitive::Reorder(shop.lane, plain, packed)) {}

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
  Conv(const op::Conv& op, const Site& site, const Problem& problem, Workshop shop)
      : op_(op),
        site_(site),
        staging_(shop.lane.staging),
        filter_(op.weight, problem.plain_filter, problem.forward.weights_desc(), shop),
        forward_(shop.lane, problem.forward,
                 {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}) {
    if (site.trains) {
      const auto desc = problem.ToFilter();
      staging_.Reserve(desc.diff_weights_desc());
      to_filter_ = {{shop.lane,
                     desc,
                     {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS}},
                    Primitive::Reorder(shop.lane, desc.diff_weights_desc(), problem.plain_filter)};
    }
    if (site.dx != nullptr) {
      const auto desc = problem.ToInput();
      to_input_ = {{op.weight, problem.plain_filter, desc.weights_desc(), shop},
                   {shop.lane, desc, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}}};
    }
  }

  void Forward(const Pass& pass) override {
    forward_({site_.x, filter_.Get(pass), pass.Weight(op_.bias), site_.y});
  }

  void Backward(const Pass& pass) override {
    if (to_filter_) {
      to_filter_->run({site_.x, site_.dy, staging_.data(), pass.Gradient(op_.bias)});
      to_filter_->unpack({staging_.data(), pass.Gradient(op_.weight)});
    }
    if (to_input_) to_input_->run({site_.dy, to_input_->filter.Get(pass), site_.dx});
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
  Site site_;
  Scratch& staging_;
  PackedFilter filter_;
  Primitive forward_;
  std::optional<ToFilter> to_filter_;
  std::optional<ToInput> to_input_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::Conv& op, const Site& site, Workshop shop) {
  if (TakesWinograd(op, site, shop.options)) return PlanWinograd(op, site, shop);
  if (AllowsOwnConv(op, shop.options) && SuitsTaps(site)) return PlanTaps(op, site, shop);
  return WithRelu(std::make_unique<Conv>(op, site, Problem(op, site), shop), ReluLeft::kBoth, site,
                  shop);
}

}  // namespace tally::cpu
