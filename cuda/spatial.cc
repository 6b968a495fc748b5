// Ops that only select or move an image's values: the input, max_pool and flatten.

#include "cuda/operators.h"

namespace tally::cuda {
namespace {

class Input final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& pass) override {
    Launch(pass.SizeOf(site().out), ToChannelsFirst{site().out, site().x, site().y});
  }
  void Backward(const Pass& /*pass*/) override {}
};

Axis AxisOf(const Window& window, int axis, int inputs, int outputs) {
  return {static_cast<int>(window.kernel[axis]), static_cast<int>(window.stride[axis]),
          static_cast<int>(window.padding[axis]), inputs, outputs};
}

class MaxPool final : public Operator {
 public:
  MaxPool(const Window& window, const Site& site, int64_t most_examples)
      : Operator(site),
        rows_(AxisOf(window, 0, site.in.height, site.out.height)),
        columns_(AxisOf(window, 1, site.in.width, site.out.width)),
        winners_(gpu().Allocate<int32_t>(most_examples * site.out.size())) {}

  void Forward(const Pass& pass) override {
    Launch(pass.SizeOf(site().out), TakeMax{rows_, columns_, site().x, site().y, winners_.get()});
  }
  void Backward(const Pass& pass) override {
    Launch(pass.SizeOf(site().in),
           TakeMaxBackward{rows_, columns_, winners_.get(), site().dy, site().dx});
  }

 private:
  Axis rows_;
  Axis columns_;
  Owned<int32_t*> winners_;
};

// Images lie in PyTorch's order already.
class Flatten final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& pass) override {
    lane().stream().Copy(site().x, site().y, pass.SizeOf(site().in));
  }
  void Backward(const Pass& pass) override {
    lane().stream().Copy(site().dy, site().dx, pass.SizeOf(site().in));
  }
};

}  // namespace

OperatorPtr Plan(const op::Input& /*op*/, const Site& site, const CompileOptions& /*options*/) {
  return std::make_unique<Input>(site);
}

OperatorPtr Plan(const op::MaxPool& op, const Site& site, const CompileOptions& options) {
  return std::make_unique<MaxPool>(op.window, site, options.LargestBatch());
}

OperatorPtr Plan(const op::Flatten& /*op*/, const Site& site, const CompileOptions& /*options*/) {
  return std::make_unique<Flatten>(site);
}

}  // namespace tally::cuda
