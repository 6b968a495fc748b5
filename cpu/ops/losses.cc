#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "common/numbers/portable_math.h"
#include "cpu/conv/direct_products.h"
#include "cpu/ops/families.h"
#include "cpu/scratch.h"
#include "cpu/vectors/rows.h"

namespace tally::cpu {
namespace {

class Loss final : public Kernel {
 public:
  explicit Loss(const OpSpec& spec)
      : rows_(spec.examples * spec.in.pixels()),
        class_weights_(spec.node->Floats("class_weights")),
        scorer_{.loss = LossOf(*spec.node).value(),
                .width = spec.in.channels,
                .outputs = spec.x,
                .gradient = spec.dx,
                .smoothing = spec.node->Real("smoothing"),
                .class_weights = class_weights_.empty() ? nullptr : class_weights_.data()} {}

  void Forward(const Pass& pass) override {
    const Batch& batch = pass.batch;
    scorer_.labels = batch.labels.empty() ? nullptr : batch.labels.data();
    scorer_.values = batch.values.empty() ? nullptr : batch.values.data();
    ParallelForRanges(rows_, 512 / scorer_.width, [&](Range examples) {
      for (int64_t i = examples.lo; i < examples.hi; ++i) pass.scores[i] = scorer_(i);
    });
  }

 private:
  int64_t rows_;
  std::vector<float> class_weights_;
  Scorer scorer_;
};

// A chunk of positions at a time: its logits, their softmax, and straight away both gradients.
class LinearCrossEntropy final : public Kernel {
 public:
  LinearCrossEntropy(const OpSpec& spec, PlanContext context)
      : spec_(spec),
        classes_(spec.node->Int("features")),
        positions_(spec.examples * spec.in.pixels()) {
    for (const int64_t size : {std::min(kChunk, positions_), (positions_ - 1) % kChunk + 1}) {
      OpSpec chunk = spec;
      chunk.examples = size;
      chunk.in = {spec.in.channels};
      chunk.out = {classes_};
      products_.try_emplace(size, Convolution::Of(*spec.node), chunk, /*transposed=*/false,
                            FilterGradient::Mode::kWrite, context);
    }
  }

  void Forward(const Pass& pass) override {
    for (int64_t first = 0; first < positions_; first += kChunk) {
      const int64_t size = std::min(kChunk, positions_ - first);
      const int64_t at = first * spec_.in.channels;
      const Scratch logits(size * classes_);
      const DirectProducts& products = products_.at(size);
      products.Forward(pass, spec_.x + at, {}, logits.data());
      ParallelForRanges(size, 4096 / classes_, [&](Range rows) {
        for (int64_t row = rows.lo; row < rows.hi; ++row) {
          pass.scores[first + row] =
              ScoreAndDifferentiate(logits.data() + row * classes_, pass.batch.labels[first + row]);
        }
      });
      products.Backward(pass, spec_.x + at, logits.data(),
                        spec_.dx == nullptr ? nullptr : spec_.dx + at, /*adds=*/first > 0);
    }
  }

 private:
  // Of positions. Under bf16 it decides which of them are paired, and so belongs to the arithmetic.
  static constexpr int64_t kChunk = 128;

  // Leaves the gradient in the place of the logits.
  Score ScoreAndDifferentiate(float* logits, int32_t label) const {
    const float own = logits[label];
    const bool is_first_of_equals = std::find(logits, logits + label, own) == logits + label;
    const auto [largest, sum] = SoftmaxRow(classes_, logits, logits);
    logits[label] -= 1;
    return {double{largest} - own + portable::Log(sum),
            own == largest && is_first_of_equals ? 1.0 : 0, 1};
  }

  OpSpec spec_;
  int64_t classes_;
  int64_t positions_;
  std::map<int64_t, DirectProducts> products_;  // By the size of a chunk.
};

class Objective final : public Kernel {
 public:
  explicit Objective(const OpSpec& spec) : spec_(spec) {}

  void Forward(const Pass& pass) override {
    for (int64_t i = 0; i < spec_.examples * spec_.in.size(); ++i) {
      pass.scores[i] = Score::OfObjective(spec_.x[i], i % spec_.in.size());
      if (spec_.dx != nullptr) spec_.dx[i] = static_cast<float>(pass.scores[i].weight);
    }
  }

 private:
  OpSpec spec_;
};

}  // namespace

KernelTable LossKernels() {
  return {{"loss", {Make<Loss>}},
          {"linear_cross_entropy", {Make<LinearCrossEntropy>}},
          {"objective", {Make<Objective>}}};
}

}  // namespace tally::cpu
