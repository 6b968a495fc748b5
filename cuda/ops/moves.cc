#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

// For an op that leaves the numbers in their order.
class Copy final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override { CopyValue(spec().x, spec().y); }
  void Backward(const Pass& /*pass*/) override { CopyValue(spec().dy, spec().dx); }
};

// An image is [pixel][channel], and its flat form [channel][pixel].
class ReshapeImage final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override { Move(spec().x, spec().y, node().in[0].is_image); }
  void Backward(const Pass& /*pass*/) override {
    Move(spec().dy, spec().dx, node().out[0].is_image);
  }

 private:
  void Move(Reserved from, Reserved to, bool flattens) const {
    const Dims& image = node().in[0].is_image ? spec().in : spec().out;
    const auto channels = static_cast<int>(image.channels);
    const auto pixels = static_cast<int>(image.pixels());
    Launch(Transpose{OutputSize(), flattens ? channels : pixels, flattens ? pixels : channels,
                     NumbersOf(from), NumbersOf(to)});
  }
};

OperatorPtr PlanReshape(const OpSpec& spec) {
  return spec.node->in[0].is_image || spec.node->out[0].is_image ? Make<ReshapeImage>(spec)
                                                                 : Make<Copy>(spec);
}

class Concat final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override { Move(spec().inputs, spec().y, /*joins=*/true); }
  void Backward(const Pass& /*pass*/) override {
    Move(spec().input_gradients, spec().dy, /*joins=*/false);
  }

 private:
  void Move(const std::vector<Reserved>& parts, Reserved whole, bool joins) const {
    const int64_t floats = FloatsOf(node().out[0].element);
    CopyRuns::Side joined{NumbersOf(whole), static_cast<int>(floats * spec().out.size()), 0};
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto run = static_cast<int>(floats * node().in[i].size());
      const CopyRuns::Side part{NumbersOf(parts[i]), run, 0};
      const EachNumber all{static_cast<int>(spec().examples) * run};
      if (parts[i]) Launch(CopyRuns{all, run, joins ? part : joined, joins ? joined : part});
      joined.offset += run;
    }
  }
};

class Select final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override { Move(spec().x, spec().y, /*is_backward=*/false); }
  void Backward(const Pass& /*pass*/) override { Move(spec().dy, spec().dx, /*is_backward=*/true); }

 private:
  void Move(Reserved from, Reserved to, bool is_backward) const {
    const auto rows = static_cast<int>(spec().in.pixels());
    Launch(SelectRow{{OutputSize() * (is_backward ? rows : 1)},
                     rows,
                     static_cast<int>(spec().in.channels),
                     static_cast<int>(node().Int("row")),
                     spec().x2.get<bool>(),
                     is_backward,
                     NumbersOf(from),
                     NumbersOf(to)});
  }
};

}  // namespace

OperatorTable MoveOperators() {
  return {{"reshape", {PlanReshape}},
          {"pixel_rows", {Make<Copy>}},
          {"concat", {Make<Concat>}},
          {"select", {Make<Select>}}};
}

}  // namespace tally::cuda
