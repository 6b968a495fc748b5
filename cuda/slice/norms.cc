// Batch norm, with the addition and the ReLU that it has taken in, and group norm.

#include "cuda/slice/operators.h"

namespace tally::cuda {
namespace {

class BatchNorm final : public Operator {
 public:
  BatchNorm(const op::BatchNorm& op, const OpSpec& spec)
      : Operator(spec),
        op_(op),
        moments_(resources().ReserveFixed(spec.in.channels * int64_t{sizeof(Moments)})),
        correction_(
            resources().ReserveFixed(spec.in.channels * int64_t{sizeof(GradientCorrection)})) {
    for (const int64_t examples : spec.options.training_sizes)
      resources().ReserveScratch(ColumnsFor(examples).partial_bytes());
  }

  void Prepare(const SliceTask& task, Totals& totals) override {
    if (!spec().trains || task.batch.size * spec().in.pixels() > 1) return;
    for (const int tensor : {op_.running_mean, op_.running_var, op_.batches})
      totals.absent[tensor] = task.batch.size;
  }

  void Forward(Pass pass) override {
    const Columns columns = ColumnsFor(pass.examples);
    Sums* partials = resources().scratch<Sums>();
    if (pass.training && spec().trains) {
      Launch(SumValues{columns, spec().x.get(), partials});
      Launch(MeasureBatch{{columns, partials},
                          op_.eps,
                          static_cast<float>(pass.examples),
                          moments_.get<Moments>(),
                          tensors().GradientFloats(op_.running_mean),
                          tensors().GradientFloats(op_.running_var),
                          tensors().GradientFloats(op_.batches)});
    } else {
      Launch(LoadRunningMoments{columns.channels, tensors().WeightFloats(op_.running_mean),
                                tensors().WeightFloats(op_.running_var), op_.eps,
                                moments_.get<Moments>()});
    }
    Launch(Normalize{columns, norm(), spec().x.get(), spec().x2.get(), spec().then_relu,
                     spec().y.get()});
  }

  void Backward(Pass pass) override {
    const Columns columns = ColumnsFor(pass.examples);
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
                             tensors().GradientFloats(op_.bias),
                             tensors().GradientFloats(op_.weight),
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
    return {1, moments_.get<Moments>(), tensors().WeightFloats(op_.weight),
            tensors().WeightFloats(op_.bias)};
  }

  op::BatchNorm op_;
  Reserved moments_;
  Reserved correction_;
};

class GroupNorm final : public Operator {
 public:
  GroupNorm(const op::GroupNorm& op, const OpSpec& spec)
      : Operator(spec),
        op_(op),
        moments_(resources().ReserveBySlice(spec.options.LargestBatch() * op.groups *
                                            int64_t{sizeof(Moments)})),
        correction_(resources().ReserveBySlice(spec.options.LargestBatch() * op.groups *
                                               int64_t{sizeof(GradientCorrection)})) {
    for (const auto* sizes : {&spec.options.training_sizes, &spec.options.evaluation_sizes}) {
      for (const int64_t examples : *sizes)
        resources().ReserveScratch(ColumnsFor(examples).partial_bytes());
    }
  }

  void Forward(Pass pass) override {
    const Columns columns = ColumnsFor(pass.examples);
    Sums* partials = resources().scratch<Sums>();
    Launch(SumValues{columns, spec().x.get(), partials});
    Launch(MeasureGroups{{columns, norm(), partials}, op_.eps});
    Launch(Normalize{columns, norm(), spec().x.get(), nullptr, false, spec().y.get()});
  }

  void Backward(Pass pass) override {
    const Columns columns = ColumnsFor(pass.examples);
    Sums* partials = resources().scratch<Sums>();
    Launch(SumGradients{columns, norm(), spec().x.get(), spec().dy.get(), false, nullptr, nullptr,
                        partials});
    if (spec().trains) {
      Launch(AffineGradients{{columns, partials},
                             tensors().GradientFloats(op_.bias),
                             tensors().GradientFloats(op_.weight)});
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
    return {static_cast<int>(spec().in.channels / op_.groups), moments_.get<Moments>(),
            tensors().WeightFloats(op_.weight), tensors().WeightFloats(op_.bias)};
  }

  op::GroupNorm op_;
  Reserved moments_;
  Reserved correction_;
};

}  // namespace

OperatorPtr Plan(const op::BatchNorm& op, const OpSpec& spec) {
  return std::make_unique<BatchNorm>(op, spec);
}

OperatorPtr Plan(const op::GroupNorm& op, const OpSpec& spec) {
  return std::make_unique<GroupNorm>(op, spec);
}

}  // namespace tally::cuda
