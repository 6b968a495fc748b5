// Batch norm, with the addition and the ReLU that it has taken in, and group norm.

#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

class BatchNorm final : public Operator {
 public:
  explicit BatchNorm(const OpSpec& spec)
      : Operator(spec),
        moments_(resources().ReserveFixed(spec.in.channels * int64_t{sizeof(Moments)})),
        correction_(
            resources().ReserveFixed(spec.in.channels * int64_t{sizeof(GradientCorrection)})) {
    if (spec.training) resources().ReserveScratch(ColumnsFor(spec.examples).partial_bytes());
  }

  void Forward(const Pass& /*pass*/) override {
    const Columns columns = ColumnsFor(spec().examples);
    Sums* partials = resources().scratch<Sums>();
    if (spec().trains) {
      Launch(SumValues{columns, spec().x.get(), partials});
      Launch(MeasureBatch{{columns, partials},
                          node().Float("eps"),
                          static_cast<float>(spec().examples),
                          moments_.get<Moments>(),
                          tensors().GradientFloats(node().Tensor("running_mean")),
                          tensors().GradientFloats(node().Tensor("running_var")),
                          tensors().GradientFloats(node().Tensor("num_batches_tracked"))});
    } else {
      Launch(LoadRunningMoments{columns.channels,
                                tensors().WeightFloats(node().Tensor("running_mean")),
                                tensors().WeightFloats(node().Tensor("running_var")),
                                node().Float("eps"), moments_.get<Moments>()});
    }
    Launch(Normalize{columns, norm(), spec().x.get(), spec().x2.get(), spec().then_relu,
                     spec().y.get()});
  }

  void Backward(const Pass& /*pass*/) override {
    const Columns columns = ColumnsFor(spec().examples);
    Sums* partials = resources().scratch<Sums>();
    void* dy = spec().dy.get();
    // After an addition, x cannot tell where the ReLU was shut. So the first pass reads y, and
    // stores what comes back through it, which is also the other addend's gradient.
    const bool reads_y = spec().x2 && spec().then_relu;
    void* passed = spec().dx2 ? spec().dx2.get() : (reads_y ? dy : nullptr);
    if (spec().trains || passed != nullptr) {
      Launch(SumGradients{columns, norm(), spec().x.get(), dy, spec().then_relu,
                          reads_y ? spec().y.get() : nullptr, passed, partials});
    }
    GradientCorrection* correction =
        spec().trains ? correction_.get<GradientCorrection>() : nullptr;
    if (spec().trains) {
      Launch(AffineGradients{{columns, partials},
                             tensors().GradientFloats(node().Tensor("bias")),
                             tensors().GradientFloats(node().Tensor("weight")),
                             norm().weight,
                             correction});
    }
    if (!spec().dx) return;
    Launch(NormalizeBackward{columns, norm(), correction, spec().x.get(),
                             passed != nullptr ? passed : dy, spec().then_relu && !reads_y,
                             spec().dx.get()});
  }

 private:
  Columns ColumnsFor(int64_t examples) const {
    return Columns::Of(spec().type, 1, examples * spec().in.pixels(), spec().in.channels);
  }
  Norm norm() const {
    return {1, moments_.get<Moments>(), tensors().WeightFloats(node().Tensor("weight")),
            tensors().WeightFloats(node().Tensor("bias"))};
  }

  Reserved moments_;
  Reserved correction_;
};

class GroupNorm final : public Operator {
 public:
  explicit GroupNorm(const OpSpec& spec)
      : Operator(spec),
        groups_(node().Int("groups")),
        moments_(resources().ReserveBySlice(spec.examples * groups_ * int64_t{sizeof(Moments)})),
        correction_(resources().ReserveBySlice(spec.examples * groups_ *
                                               int64_t{sizeof(GradientCorrection)})) {
    resources().ReserveScratch(ColumnsFor(spec.examples).partial_bytes());
  }

  void Forward(const Pass& /*pass*/) override {
    const Columns columns = ColumnsFor(spec().examples);
    Sums* partials = resources().scratch<Sums>();
    Launch(SumValues{columns, spec().x.get(), partials});
    Launch(MeasureGroups{{columns, norm(), partials}, node().Float("eps")});
    Launch(Normalize{columns, norm(), spec().x.get(), nullptr, false, spec().y.get()});
  }

  void Backward(const Pass& /*pass*/) override {
    const Columns columns = ColumnsFor(spec().examples);
    Sums* partials = resources().scratch<Sums>();
    Launch(SumGradients{columns, norm(), spec().x.get(), spec().dy.get(), false, nullptr, nullptr,
                        partials});
    if (spec().trains) {
      Launch(AffineGradients{{columns, partials},
                             tensors().GradientFloats(node().Tensor("bias")),
                             tensors().GradientFloats(node().Tensor("weight"))});
    }
    if (!spec().dx) return;
    Launch(MeasureCorrection{{columns, norm(), partials}, correction_.get<GradientCorrection>()});
    Launch(NormalizeBackward{columns, norm(), correction_.get<GradientCorrection>(), spec().x.get(),
                             spec().dy.get(), false, spec().dx.get()});
  }

 private:
  Columns ColumnsFor(int64_t examples) const {
    return Columns::Of(spec().type, examples, spec().in.pixels(), spec().in.channels);
  }
  Norm norm() const {
    return {static_cast<int>(spec().in.channels / groups_), moments_.get<Moments>(),
            tensors().WeightFloats(node().Tensor("weight")),
            tensors().WeightFloats(node().Tensor("bias"))};
  }

  int64_t groups_;
  Reserved moments_;
  Reserved correction_;
};

}  // namespace

OperatorTable NormOperators() {
  return {{"batch_norm", {Make<BatchNorm>}}, {"group_norm", {Make<GroupNorm>}}};
}

}  // namespace tally::cuda
