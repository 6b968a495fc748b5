#include "cuda/operators.h"

namespace tally::cuda {
namespace {

class BatchNorm final : public Operator {
 public:
  BatchNorm(const op::BatchNorm& op, const Site& site)
      : Operator(site), op_(op), image_(site.in), moments_(gpu().Allocate<Moments>(channels())) {}

  void Forward(const Pass& pass) override {
    if (pass.training() && site().trains) {
      const ChannelSums sums = lane().SumChannels(image_, pass.examples, site().x, site().x);
      Launch(channels(), MeasureMoments{sums, op_.eps, moments_.get()});
    } else {
      Launch(channels(), RecallMoments{pass.Weight(op_.running_mean), pass.Weight(op_.running_var),
                                       op_.eps, moments_.get()});
    }
    Launch(pass.SizeOf(image_), Normalize{image_, moments_.get(), pass.Weight(op_.weight),
                                          pass.Weight(op_.bias), site().x, site().y});
  }

  void Backward(const Pass& pass) override {
    if (!site().trains) {
      return Launch(
          pass.SizeOf(image_),
          RescaleBackward{image_, moments_.get(), pass.Weight(op_.weight), site().dy, site().dx});
    }
    const ChannelSums sums = lane().SumChannels(image_, pass.examples, site().dy, site().x);
    float* weight_gradient = pass.Gradient(op_.weight);
    float* bias_gradient = pass.Gradient(op_.bias);
    Launch(channels(), AffineGradients{sums, moments_.get(), weight_gradient, bias_gradient});
    ReportStatistics(pass, sums.count);
    if (site().dx == nullptr) return;
    Launch(pass.SizeOf(image_),
           NormalizeBackward{image_, static_cast<float>(sums.count), moments_.get(),
                             pass.Weight(op_.weight), weight_gradient, bias_gradient, site().x,
                             site().dy, site().dx});
  }

 private:
  int channels() const { return image_.channels; }

  void ReportStatistics(const Pass& pass, int values) const {
    if (values == 1) {
      for (const int tensor : {op_.running_mean, op_.running_var, op_.batches}) {
        Launch(pass.layout.RangeOf(tensor).size(), Fill{-0.0F, pass.Gradient(tensor)});
        pass.totals->absent[tensor] = pass.examples;
      }
      return;
    }
    Launch(channels(), ReportMoments{moments_.get(), static_cast<float>(pass.examples),
                                     static_cast<float>(values) / static_cast<float>(values - 1),
                                     pass.Gradient(op_.running_mean),
                                     pass.Gradient(op_.running_var), pass.Gradient(op_.batches)});
  }

  op::BatchNorm op_;
  Image image_;
  Owned<Moments*> moments_;
};

}  // namespace

OperatorPtr Plan(const op::BatchNorm& op, const Site& site, const CompileOptions& options) {
  site.lane.ReserveChannelSums(site.in, options.LargestBatch());
  return std::make_unique<BatchNorm>(op, site);
}

}  // namespace tally::cuda
