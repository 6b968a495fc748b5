// Activations, dropout and addition.

#include <algorithm>
#include <memory>
#include <vector>

#include "common/numbers/vector_add.h"
#include "cpu/kernels.h"
#include "cpu/vectors/functions.h"

namespace tally::cpu {
namespace {

class Activation final : public Kernel {
 public:
  Activation(const op::Activation& op, const OpSpec& spec) : function_(op), spec_(spec) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      ApplyFunction(function_, spec_.x + at, size, spec_.y + at);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    const float* from = function_.kind == op::Activation::Kind::kGelu ? spec_.x : spec_.y;
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      DifferentiateFunction(function_, from + at, spec_.dy + at, size, spec_.dx + at);
    });
  }

 private:
  op::Activation function_;
  OpSpec spec_;
};

class Dropout final : public Kernel {
 public:
  Dropout(const op::Dropout& op, const OpSpec& spec)
      : op_(op), spec_(spec), mask_(spec.training ? spec.OutputSize() : 0) {}

  void Forward(const Pass& pass) override {
    if (!spec_.training) {
      if (spec_.y != spec_.x) std::copy_n(spec_.x, spec_.OutputSize(), spec_.y);
      return;
    }
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      const Random draws = op_.Draws(pass.step, pass.slice);
      const float rate = op_.rate;
      const float scale = 1 / (1 - rate);
      for (int64_t i = at; i < at + size; ++i) {
        // A branch here would be mispredicted as often as it is taken.
        mask_[i] = scale * static_cast<float>(draws.Uniform(i) >= rate);
        spec_.y[i] = spec_.x[i] * mask_[i];
      }
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      for (int64_t i = at; i < at + size; ++i) spec_.dx[i] = spec_.dy[i] * mask_[i];
    });
  }

 private:
  op::Dropout op_;
  OpSpec spec_;
  std::vector<float> mask_;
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
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      for (float* dx : {spec_.dx, spec_.dx2}) {
        if (dx != nullptr && dx != spec_.dy) std::copy_n(spec_.dy + at, size, dx + at);
      }
    });
  }

 private:
  OpSpec spec_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::Activation& op, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<Activation>(op, spec);
}

std::unique_ptr<Kernel> PlanKernel(const op::Dropout& op, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<Dropout>(op, spec);
}

std::unique_ptr<Kernel> PlanKernel(const op::Add& /*op*/, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<Add>(spec);
}

}  // namespace tally::cpu
