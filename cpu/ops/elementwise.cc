#include "common/numbers/vector_add.h"
#include "cpu/ops/families.h"
#include "cpu/vectors/functions.h"

namespace tally::cpu {
namespace {

class Activate final : public Kernel {
 public:
  explicit Activate(const OpSpec& spec) : function_(ActivationOf(*spec.node)), spec_(spec) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      ApplyFunction(function_, spec_.x + at, size, spec_.y + at);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    const float* from = function_.needs_input() ? spec_.x : spec_.y;
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      DifferentiateFunction(function_, from + at, spec_.dy + at, size, spec_.dx + at);
    });
  }

 private:
  Activation function_;
  OpSpec spec_;
};

class Drop final : public Kernel {
 public:
  explicit Drop(const OpSpec& spec)
      : dropout_(DropoutOf(*spec.node)), spec_(spec), kept_(static_cast<bool*>(spec.outputs[1])) {}

  void Forward(const Pass& pass) override {
    if (!spec_.training) return CopyArray(spec_.x, spec_.OutputSize(), spec_.y);
    const Random draws = dropout_.Draws(pass.step.value(), pass.slice);
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      DrawKept(dropout_, draws, at, size, kept_ + at);
      ScaleKept(kept_ + at, dropout_.scale(), spec_.x + at, size, spec_.y + at);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      ScaleKept(kept_ + at, dropout_.scale(), spec_.dy + at, size, spec_.dx + at);
    });
  }

 private:
  static void DrawKept(Dropout dropout, Random draws, int64_t first, int64_t size, bool* kept) {
    for (int64_t i = 0; i < size; ++i) kept[i] = dropout.Keeps(draws, first + i);
  }

  Dropout dropout_;
  OpSpec spec_;
  bool* kept_;
};

class Add final : public Kernel {
 public:
  explicit Add(const OpSpec& spec) : spec_(spec) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      VectorAdd(spec_.x + at, spec_.x2 + at, size, spec_.y + at);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    for (float* dx : spec_.input_gradients) CopyArray(spec_.dy, spec_.OutputSize(), dx);
  }

 private:
  OpSpec spec_;
};

class Times final : public Kernel {
 public:
  explicit Times(const OpSpec& spec) : spec_(spec) {}

  void Forward(const Pass& /*pass*/) override { Run(spec_.x, spec_.x2, spec_.y); }

  void Backward(const Pass& /*pass*/) override {
    if (spec_.dx2 != nullptr) Run(spec_.dy, spec_.x, spec_.dx2);
    if (spec_.dx != nullptr) Run(spec_.dy, spec_.x2, spec_.dx);
  }

 private:
  void Run(const float* left, const float* right, float* to) const {
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      MultiplyEach(left + at, right + at, size, to + at);
    });
  }

  OpSpec spec_;
};

}  // namespace

KernelTable ElementwiseKernels() {
  return {{"activation", {Make<Activate>}},
          {"add", {Make<Add>}},
          {"dropout", {Make<Drop>}},
          {"multiply", {Make<Times>}}};
}

}  // namespace tally::cpu
