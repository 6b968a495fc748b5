#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

class Input final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    Launch(ReadInputs{OutputExtent(), arguments(), spec().y.get()});
  }
};

class Tokens final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    Launch(ReadTokens{{OutputSize()}, arguments(), spec().y.get<int64_t>()});
  }
};

class LookedUpRows final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override { Move(nullptr, spec().y); }
  void Backward(const Pass& /*pass*/) override {
    Move(spec().slice.row_gradient.get<float>(), spec().dy);
  }

 private:
  void Move(float* gradient, Reserved own) const {
    const int64_t first = spec().examples * node().Int("offset");
    Launch(MoveRows{{OutputSize()}, first, arguments(), gradient, NumbersOf(own)});
  }
};

class IsToken final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    Launch(MarkTokens{{OutputSize()}, spec().x.get<int64_t>(), spec().y.get<bool>()});
  }
};

// An embedding; or a parameter, which is the first row of a table for every example.
class Lookup final : public Operator {
 public:
  explicit Lookup(const OpSpec& spec)
      : Operator(spec),
        weight_(spec.node->Tensor("weight").value()),
        width_(static_cast<int>(spec.x ? spec.out.channels : spec.out.size())),
        count_(OutputSize() / width_) {
    if (spec.x && spec.dy)
      links_ = resources().ReserveTemporary(0, count_ * int64_t{sizeof(TokenLink)});
  }

  void Forward(const Pass& /*pass*/) override {
    Launch(LookUp{
        {OutputSize()}, width_, rows(), tokens(), tensors().Weight(weight_), NumbersOf(spec().y)});
  }

  void Backward(const Pass& /*pass*/) override {
    float* gradient = tensors().GradientFloats(weight_);
    if (!spec().adds_to_tensors)
      resources().stream().Zero(gradient, FloatBytes(tensors().SizeOf(weight_)));
    if (links_) Launch(LinkTokens{count_, tokens(), links_.get<TokenLink>()});
    Launch(LookUpBackward{{links_ ? OutputSize() : width_},
                          width_,
                          rows(),
                          count_,
                          tokens(),
                          links_.get<TokenLink>(),
                          NumbersOf(spec().dy),
                          gradient});
  }

 private:
  const int64_t* tokens() const { return spec().x.get<int64_t>(); }
  int64_t rows() const { return node().Int("rows", 1); }

  int weight_;
  int width_;
  int count_;
  Reserved links_;
};

class Constant final : public Operator {
 public:
  explicit Constant(const OpSpec& spec)
      : Operator(spec), data_(resources().ReserveConstant(node().Data("data"))) {}

  void Forward(const Pass& /*pass*/) override {
    const ScalarType element = node().out[0].element;
    MapOperand each{{data_.get(), element}};
    each.places.Append(spec().examples, 0);
    each.places.Append(spec().out.size(), 1);
    Launch(MapEach{{OutputSize()},
                   MapFunction::kCopy,
                   element == ScalarType::kFloat,
                   MapOperands{each},
                   {spec().y.get(), element}});
  }

 private:
  Reserved data_;
};

class Draw final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& pass) override {
    Launch(DrawUniform{{OutputSize()},
                       DropoutOf(node()),
                       pass.training ? arguments() : nullptr,
                       spec().y.get<float>()});
  }
};

}  // namespace

OperatorTable InputOperators() {
  return {{"input", {Make<Input>}},
          {"tokens", {Make<Tokens>}},
          {"rows", {Make<LookedUpRows>}},
          {"constant", {.plan = Make<Constant>, .needs_fp32 = true}},
          {"random", {.plan = Make<Draw>, .needs_fp32 = true}},
          {"is_token", {Make<IsToken>}},
          {"embedding", {.plan = Make<Lookup>, .adds_to_tensors = true}},
          {"parameter", {.plan = Make<Lookup>, .adds_to_tensors = true}}};
}

}  // namespace tally::cuda
