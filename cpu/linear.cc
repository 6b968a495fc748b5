#include "cpu/kernels.h"
#include "cpu/own_convs.h"

namespace tally::cpu {
namespace {

Desc Matrix(int64_t rows, int64_t columns) { return FloatDesc({rows, columns}, Tag::ab); }

// The transpose of a row-major matrix that has `columns` rows.
Desc Transposed(int64_t rows, int64_t columns) { return FloatDesc({rows, columns}, Tag::ba); }

// Takes a, b, bias and the product.
Primitive Product(Lane& lane, const Desc& a, const Desc& b, const Desc& bias = {}) {
  const Desc product = Matrix(a.get_dims()[0], b.get_dims()[1]);
  return {lane,
          dnnl::matmul::primitive_desc(Device(), a, b, bias, product, Attributes()),
          {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}};
}

// The products read and write the flat vector as it is: at a slice's size, packing costs more than
// it saves.
class Linear final : public Kernel {
 public:
  Linear(const op::Linear& op, const Site& site, Lane& lane)
      : op_(op),
        site_(site),
        forward_(Product(lane, Matrix(site.examples, in()), Transposed(in(), out()),
                         op.bias ? Matrix(1, out()) : Desc())) {
    if (site.trains) {
      to_weight_ = Product(lane, Transposed(out(), site.examples), Matrix(site.examples, in()));
    }
    if (site.dx != nullptr) {
      to_input_ = Product(lane, Matrix(site.examples, out()), Matrix(out(), in()));
    }
  }

  void Forward(const Pass& pass) override {
    forward_({site_.x, pass.Weight(op_.weight), pass.Weight(op_.bias), site_.y});
  }

  void Backward(const Pass& pass) override {
    if (to_input_) (*to_input_)({site_.dy, pass.Weight(op_.weight), nullptr, site_.dx});
    if (!to_weight_) return;
    (*to_weight_)({site_.dy, site_.x, nullptr, pass.Gradient(op_.weight)});
    SumBiasGradient(site_, pass.Gradient(op_.bias));
  }

 private:
  int64_t in() const { return site_.in.channels; }
  int64_t out() const { return site_.out.channels; }

  op::Linear op_;
  Site site_;
  Primitive forward_;
  std::optional<Primitive> to_weight_;
  std::optional<Primitive> to_input_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::Linear& op, const Site& site, Workshop shop) {
  // Weights that no cache holds are worth packing, since that is shared by all of a step's slices.
  if (site.in.channels * site.out.channels >= kUncachedWeights &&
      shop.options.threads_per_slice == 1 && SuitsTaps(site)) {
    return PlanTaps({{{1, 1}, {1, 1}, {0, 0}}, op.weight, op.bias}, site, shop);
  }
  return WithRelu(std::make_unique<Linear>(op, site, shop.lane), ReluLeft::kBoth, site, shop);
}

}  // namespace tally::cpu
