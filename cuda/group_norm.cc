#include <cstdint>
#include <memory>

#include "cuda/operators.h"

namespace tally::cuda {
namespace {

// In NCHW each group, and each plane, lies in one piece. So both can be summed as the channels of
// one large example.
class GroupNorm final : public Operator {
 public:
  GroupNorm(const op::GroupNorm& op, const Site& site, int64_t most_examples)
      : Operator(site),
        op_(op),
        width_(site.in.channels / static_cast<int>(op.groups)),
        moments_(gpu().Allocate<Moments>(most_examples * op.groups)),
        feedback_(gpu().Allocate<Feedback>(most_examples * op.groups)) {
    lane().ReserveChannelSums(Pieces(most_examples, width_), 1);
    lane().ReserveChannelSums(Pieces(most_examples, 1), 1);
  }

  void Forward(const Pass& pass) override {
    const Image groups = Pieces(pass.examples, width_);
    const ChannelSums sums = lane().SumChannels(groups, 1, site().x, site().x);
    Launch(groups.channels, MeasureMoments{sums, op_.eps, moments_.get()});
    const float* bias = op_.bias ? pass.Weight(*op_.bias) : nullptr;
    Launch(pass.SizeOf(site().in), NormalizeGroups{Groups(pass), bias, site().x, site().y});
  }

  void Backward(const Pass& pass) override {
    const ChannelSums planes = lane().SumChannels(Pieces(pass.examples, 1), 1, site().dy, site().x);
    if (site().trains) {
      Launch(site().in.channels,
             GroupAffineGradients{Groups(pass), planes, pass.Gradient(*op_.weight),
                                  pass.Gradient(*op_.bias)});
    }
    if (site().dx == nullptr) return;
    Launch(pass.examples * op_.groups, MeasureFeedback{Groups(pass), planes, feedback_.get()});
    Launch(pass.SizeOf(site().in),
           NormalizeGroupsBackward{Groups(pass), feedback_.get(), site().x, site().dy, site().dx});
  }

 private:
  // The slice as one example, with a channel for each run of `planes`.
  Image Pieces(int64_t examples, int planes) const {
    return {static_cast<int>(examples) * site().in.channels / planes, planes, site().in.pixels()};
  }

  Grouping Groups(const Pass& pass) const {
    return {site().in, width_, moments_.get(), op_.weight ? pass.Weight(*op_.weight) : nullptr};
  }

  op::GroupNorm op_;
  int width_;
  Owned<Moments*> moments_;
  Owned<Feedback*> feedback_;
};

}  // namespace

OperatorPtr Plan(const op::GroupNorm& op, const Site& site, const CompileOptions& options) {
  return std::make_unique<GroupNorm>(op, site, options.LargestBatch());
}

}  // namespace tally::cuda
