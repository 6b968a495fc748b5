#include "cpu/kernels.h"
#include "cpu/own_convs.h"

namespace tally::cpu {
namespace {

Desc Matrix(int64_t rows, int64_t columns) { return FloatDesc({rows, columns}, Tag::ab); }

// The transpose of a row-major matrix that has `columns` rows.
Desc Transposed(int64_t rows, int64_t columns) { return FloatDesc({rows, columns}, Tag::ba); }

// Takes a, b, bias and the product.
Primitive Product(LaneResources& resources, const Desc& a, const Desc& b, const Desc& bias = {}) {
  const Desc product = Matrix(a.get_dims()[0], b.get_dims()[1]);
  return {resources,
          dnnl::matmul::primitive_desc(Device(), a, b, bias, product, Attributes()),
          {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}};
}

// The products read and write the flat vector as it is: at a slice's size, packing costs more than
// it saves.
class Linear final : public Kernel {
 public:
  Linear(const op::Linear& op, const OpSpec& spec, LaneResources& resources)
      : op_(op),
        spec_(spec),
        forward_(Product(resources, Matrix(spec.examples, in()), Transposed(in(), out()),
                         op.bias ? Matrix(1, out()) : Desc())) {
    if (spec.trains) {
      to_weight_ =
          Product(resources, Transposed(out(), spec.examples), Matrix(spec.examples, in()));
    }
    if (spec.dx != nullptr) {
      to_input_ = Product(resources, Matrix(spec.examples, out()), Matrix(out(), in()));
    }
  }

  void Forward(const Pass& pass) override {
    forward_({spec_.x, pass.Weight(op_.weight), pass.Weight(op_.bias), spec_.y});
  }

  void Backward(const Pass& pass) override {
    if (to_input_) (*to_input_)({spec_.dy, pass.Weight(op_.weight), nullptr, spec_.dx});
    if (!to_weight_) return;
    (*to_weight_)({spec_.dy, spec_.x, nullptr, pass.Gradient(op_.weight)});
    SumBiasGradient(spec_, pass.Gradient(op_.bias));
  }

 private:
  int64_t in() const { return spec_.in.channels; }
  int64_t out() const { return spec_.out.channels; }

  op::Linear op_;
  OpSpec spec_;
  Primitive forward_;
  std::optional<Primitive> to_weight_;
  std::optional<Primitive> to_input_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::Linear& op, const OpSpec& spec, PlanContext context) {
  // Weights that no cache holds are worth packing, since that is shared by all of a step's slices.
  if (spec.in.channels * spec.out.channels >= kUncachedWeights &&
      context.options.threads_per_slice == 1 && SuitsTaps(spec)) {
    return PlanTaps({{{1, 1}, {1, 1}, {0, 0}}, op.weight, op.bias}, spec, context);
  }
  return WithRelu(std::make_unique<Linear>(op, spec, context.resources), ReluLeft::kBoth, spec,
                  context);
}

}  // namespace tally::cpu
