// Ops that pool or move an image's values.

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

class AvgPool final : public Operator {
 public:
  AvgPool(const op::AvgPool& op, const Site& site) : Operator(site), op_(op) {}

  void Forward(const Pass& pass) override {
    Launch(pass.SizeOf(site().out), Average{op_.rows, op_.columns, site().x, site().y});
  }

  void Backward(const Pass& pass) override {
    Launch(pass.SizeOf(site().in), AverageBackward{op_.rows, op_.columns, site().dy, site().dx});
  }

 private:
  op::AvgPool op_;
};

class MaxPool final : public Operator {
 public:
  MaxPool(const op::MaxPool& op, const Site& site, int64_t most_examples)
      : Operator(site),
        op_(op),
        winners_(gpu().Allocate<int32_t>(most_examples * site.out.size())) {}

  void Forward(const Pass& pass) override {
    Launch(pass.SizeOf(site().out),
           TakeMax{op_.rows, op_.columns, site().x, site().y, winners_.get()});
  }
  void Backward(const Pass& pass) override {
    Launch(pass.SizeOf(site().in),
           TakeMaxBackward{op_.rows, op_.columns, winners_.get(), site().dy, site().dx});
  }

 private:
  op::MaxPool op_;
  Owned<int32_t*> winners_;
};

// Images lie in PyTorch's order already.
class Reshape final : public Operator {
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
  return std::make_unique<MaxPool>(op, site, options.LargestBatch());
}

OperatorPtr Plan(const op::Reshape& /*op*/, const Site& site, const CompileOptions& /*options*/) {
  return std::make_unique<Reshape>(site);
}

OperatorPtr Plan(const op::AvgPool& op, const Site& site, const CompileOptions& /*options*/) {
  return std::make_unique<AvgPool>(op, site);
}

}  // namespace tally::cuda
