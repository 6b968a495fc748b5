// `map`, `reduce` and `gather`.

#include <vector>

#include "cuda/ops/operators.h"
#include "model/ops/mapping.h"

namespace tally::cuda {
namespace {

EachNumber Each(int64_t count) { return {static_cast<int>(count)}; }

class Map final : public Operator {
 public:
  explicit Map(const OpSpec& spec) : Operator(spec), map_(Mapping::Of(*spec.node, spec.examples)) {
    for (int i = 0; i < std::ssize(spec.inputs); ++i) {
      // Each sum is at most half as long as the one before.
      if (spec.input_gradients[i] && !map_.SummationOf(i).sums.empty())
        terms_ = resources().ReserveTemporary(0, FloatBytes(2 * map_.size));
    }
  }

  void Forward(const Pass& /*pass*/) override {
    Launch(MapEach{Each(map_.size),
                   map_.function,
                   map_.is_of_floats,
                   Operands(OperandsOf(map_.function)),
                   {spec().y.get(), node().out[0].element}});
  }

  void Backward(const Pass& /*pass*/) override {
    for (int i = 0; i < std::ssize(spec().inputs); ++i) {
      if (spec().input_gradients[i]) Differentiate(i, i == 0 && spec().adds_to_dx);
    }
  }

 private:
  MapOperands Operands(int count) const {
    MapOperands x{};
    for (int i = 0; i < count; ++i)
      x[i] = {{spec().inputs[i].get(), node().in[i].element}, map_.operands[i]};
    return x;
  }

  void Differentiate(int operand, bool adds) const {
    const auto [sums, places, fills_array] = map_.SummationOf(operand);
    auto* dx = spec().input_gradients[operand].get<float>();
    if (!adds && !fills_array) resources().stream().Zero(dx, FloatBytes(map_.array_sizes[operand]));
    MapGradient each{Each(map_.size),
                     map_.function,
                     operand,
                     Operands(OperandsOfDerivative(map_.function)),
                     spec().dy.get<float>(),
                     places,
                     adds,
                     dx};
    if (sums.empty()) return Launch(each);

    float* terms = each.to = terms_.get<float>();
    each.places = {};
    each.adds = false;
    Launch(each);
    for (const Lines& lines : sums) {
      float* next = terms + lines.count() * lines.length;
      Launch(ReduceLines{{Reduction::Kind::kSum, lines, {std::exchange(terms, next)}}, {next}});
    }
    Launch(MapGradient{Each(places.count()), MapFunction::kCopy, 0, MapOperands(), terms, places,
                       adds, dx});
  }

  Mapping map_;
  Reserved terms_;
};

class Reduce final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    Launch(ReduceLines{reduction(), {spec().y.get(), node().out[0].element}});
  }

  void Backward(const Pass& /*pass*/) override {
    if (reduction().kind != Reduction::Kind::kSum)
      return Launch(ReduceLines{reduction(), {spec().dx.get()}, spec().dy.get<float>()});
    const auto [outer, length, inner] = reduction().lines;
    MapOperand dy{{spec().dy.get()}};
    dy.places.Append(outer, inner);
    dy.places.Append(length, 0);
    dy.places.Append(inner, 1);
    Launch(MapEach{
        Each(dy.places.count()), MapFunction::kCopy, true, MapOperands{dy}, {spec().dx.get()}});
  }

 private:
  Reduction reduction() const { return ReductionOf(node(), spec().examples, spec().x.get()); }
};

class Gather final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    const int64_t words = FloatsOf(node().in[0].element);
    Gathering own = gathering();
    own.width *= words;
    Launch(GatherRows{Each(OutputSize() * words), own, spec().x.get<uint32_t>(),
                      spec().y.get<uint32_t>()});
  }

  void Backward(const Pass& /*pass*/) override {
    if (!spec().adds_to_dx)
      resources().stream().Zero(spec().dx.get(), FloatBytes(spec().examples * spec().in.size()));
    Launch(GatherBackward{gathering(), spec().dy.get<float>(), spec().dx.get<float>()});
  }

 private:
  Gathering gathering() const { return GatheringOf(node(), spec().examples, spec().x2.get()); }
};

}  // namespace

OperatorTable MapOperators() {
  return {{"map", {.plan = Make<Map>, .adds_to_dx = true, .needs_fp32 = true}},
          {"reduce", {.plan = Make<Reduce>, .needs_fp32 = true}},
          {"gather", {.plan = Make<Gather>, .adds_to_dx = true, .needs_fp32 = true}}};
}

}  // namespace tally::cuda
