#include <algorithm>
#include <vector>

#include "cuda/ops/linear_products.h"
#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

// It reads and writes floats, which in fp32 are the call's own arrays.
class Loss final : public Operator {
 public:
  explicit Loss(const OpSpec& spec)
      : Operator(spec),
        size_(static_cast<int>(spec.examples * spec.in.size())),
        outputs_(spec.slice.outputs),
        gradient_(spec.dx) {
    if (node().in[0].rank() > 1) outputs_ = resources().ReserveTemporary(1, FloatBytes(size_));
    if (spec.dx && spec.type != Type::kFloat)
      gradient_ = resources().ReserveTemporary(0, FloatBytes(size_));
    if (const std::vector<float> weights = node().Floats("class_weights"); !weights.empty())
      class_weights_ = resources().ReserveConstant(weights);
  }

  void Forward(const Pass& pass) override {
    Reserved outputs = spec().x;
    if (!pass.training || spec().x_type != Type::kFloat) {
      outputs = outputs_;
      Launch(
          Transpose{size_, 1, 1, {spec().x.get(), spec().x_type}, {outputs.get(), Type::kFloat}});
    }
    const Scorer scorer{.loss = LossOf(node()).value(),
                        .width = spec().in.channels,
                        .outputs = outputs.get<float>(),
                        .gradient = gradient_.get<float>(),
                        .smoothing = node().Real("smoothing"),
                        .class_weights = class_weights_.get<float>()};
    const int64_t rows = pass.examples * spec().in.pixels();
    Launch(ScoreExamples{static_cast<int>(rows), scorer, arguments(),
                         spec().slice.scores.device.get()});
    spec().slice.Finish(resources().stream(), rows);
    if (gradient_.get() != spec().dx.get())
      Launch(Transpose{size_, 1, 1, {gradient_.get(), Type::kFloat}, NumbersOf(spec().dx)});
  }

 private:
  int size_;
  Reserved outputs_;
  Reserved gradient_;
  Reserved class_weights_;
};

// A chunk of positions at a time: its logits, their softmax, and straight away both gradients.
class LinearCrossEntropy final : public Operator {
 public:
  explicit LinearCrossEntropy(const OpSpec& spec)
      : Operator(spec),
        weight_(node().Tensor("weight").value()),
        classes_(static_cast<int>(node().Int("features"))) {
    tensors().SetStorage(weight_, {.weight = spec.type});
    const auto positions = static_cast<int>(spec.examples * spec.in.pixels());
    // Positions within a chunk's logits must fit an int, and its start must stay aligned.
    const int most = std::clamp((1 << 30) / classes_ / 128 * 128, 128, kChunk);
    const int64_t logits = int64_t{std::min(most, positions)} * classes_;
    logits_ = resources().ReserveTemporary(0, FloatBytes(logits));
    if (spec.training) gradient_ = resources().ReserveTemporary(1, logits * BytesOf(spec.type));
    for (int first = 0; first < positions; first += most)
      chunks_.push_back(PlanChunk(first, std::min(most, positions - first)));
  }

  void Forward(const Pass& pass) override {
    void* weight = tensors().Weight(weight_).data;
    for (const Chunk& chunk : chunks_) {
      const int64_t at = chunk.first * spec().in.channels;
      Multiply(chunk.forward, {At(spec().x, at), weight, logits_.get()});
      Launch(ScorePositions{{chunk.forward.product.rows, classes_},
                            chunk.first,
                            arguments(),
                            logits_.get<float>(),
                            NumbersOf(gradient_),
                            spec().slice.scores.device.get()});
      if (spec().dx) Multiply(chunk.to_input, {gradient_.get(), weight, At(spec().dx, at)});
      if (spec().trains)
        Multiply(chunk.to_weight,
                 {gradient_.get(), At(spec().x, at), tensors().GradientFloats(weight_)});
    }
    spec().slice.Finish(resources().stream(), pass.examples * spec().in.pixels());
  }

 private:
  static constexpr int kChunk = 1024;

  struct Chunk {
    int first;
    Multiplier forward;
    Multiplier to_input;
    Multiplier to_weight;
  };

  Chunk PlanChunk(int first, int size) {
    const LinearProducts products{size, static_cast<int>(spec().in.channels), classes_,
                                  spec().type};
    Chunk chunk{first, PlanProduct(products.Forward(Type::kFloat))};
    if (spec().dx) chunk.to_input = PlanProduct(products.ToInput());
    MatrixProduct to_weight = products.ToWeight();
    to_weight.adds = first > 0;
    if (spec().trains) chunk.to_weight = PlanProduct(to_weight);
    return chunk;
  }

  int weight_;
  int classes_;
  Reserved logits_;
  Reserved gradient_;
  std::vector<Chunk> chunks_;
};

class Objective final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& pass) override {
    const auto outputs = static_cast<int>(spec().in.size());
    const int size = static_cast<int>(pass.examples) * outputs;
    Launch(ScoreObjective{{size},
                          outputs,
                          spec().x.get<float>(),
                          spec().dx.get<float>(),
                          spec().slice.scores.device.get()});
    spec().slice.Finish(resources().stream(), size);
  }
};

}  // namespace

OperatorTable LossOperators() {
  return {{"loss", {Make<Loss>}},
          {"linear_cross_entropy", {Make<LinearCrossEntropy>}},
          {"objective", {.plan = Make<Objective>, .needs_fp32 = true}}};
}

}  // namespace tally::cuda
