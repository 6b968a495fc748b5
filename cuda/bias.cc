#include <utility>

#include "cuda/operators.h"

namespace tally::cuda {
namespace {

class Biased final : public Operator {
 public:
  Biased(OperatorPtr product, int bias, const Site& site)
      : Operator(site), product_(std::move(product)), bias_(bias) {}

  void Forward(const Pass& pass) override {
    product_->Forward(pass);
    Launch(pass.SizeOf(site().out), AddBias{site().out, pass.Weight(bias_), site().y});
  }

  void Backward(const Pass& pass) override {
    if (site().trains) {
      const ChannelSums sums = lane().SumChannels(site().out, pass.examples, site().dy, site().dy);
      Launch(site().out.channels, StoreSums{sums, pass.Gradient(bias_)});
    }
    product_->Backward(pass);
  }

 private:
  OperatorPtr product_;
  int bias_;
};

}  // namespace

OperatorPtr WithBias(OperatorPtr product, std::optional<int> bias, const Site& site,
                     const CompileOptions& options) {
  if (!bias) return product;
  site.lane.ReserveChannelSums(site.out, options.LargestBatch());
  return std::make_unique<Biased>(std::move(product), *bias, site);
}

}  // namespace tally::cuda
