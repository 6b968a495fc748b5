#include <algorithm>
#include <cstdint>

#include "common/numbers/vector_add.h"
#include "cpu/ops/families.h"

namespace tally::cpu {
namespace {

// Threads share the columns of a sum, so that each has its terms in order.
constexpr int64_t kColumnsInCall = 1024;

template <typename T, std::vector<T> Batch::* kField>
class ReadBatch final : public Kernel {
 public:
  explicit ReadBatch(const OpSpec& spec) : to_(static_cast<T*>(spec.outputs[0])) {}
  void Forward(const Pass& pass) override { std::ranges::copy(pass.batch.*kField, to_); }

 private:
  T* to_;
};

class LookedUpRows final : public Kernel {
 public:
  explicit LookedUpRows(const OpSpec& spec)
      : spec_(spec), first_(spec.examples * spec.node->Int("offset")) {}

  void Forward(const Pass& pass) override {
    CopyArray(&pass.batch.rows[first_], spec_.OutputSize(), spec_.y);
  }
  void Backward(const Pass& pass) override {
    if (!pass.row_gradient.empty())
      CopyArray(spec_.dy, spec_.OutputSize(), &pass.row_gradient[first_]);
  }

 private:
  OpSpec spec_;
  int64_t first_;
};

class IsToken final : public Kernel {
 public:
  explicit IsToken(const OpSpec& spec) : spec_(spec) {}

  void Forward(const Pass& /*pass*/) override {
    const auto* tokens = static_cast<const int64_t*>(spec_.inputs[0]);
    std::transform(tokens, tokens + spec_.OutputSize(), static_cast<bool*>(spec_.outputs[0]),
                   [](int64_t token) { return token >= 0; });
  }

 private:
  OpSpec spec_;
};

// Copies runs of a tensor to the rows of the output. `RowOf(i)` names the run of row i, or is
// negative for zeros.
class Lookup : public Kernel {
 public:
  Lookup(const OpSpec& spec, int64_t width)
      : spec_(spec), weight_(spec.node->Tensor("weight").value()), width_(width) {}

  void Forward(const Pass& pass) override {
    const float* table = pass.Weight(weight_);
    ParallelForRanges(rows(), kColumnsInCall * 16 / width_, [&](Range some) {
      for (int64_t i = some.lo; i < some.hi; ++i) {
        const int64_t row = RowOf(i);
        row < 0 ? std::fill_n(spec_.y + i * width_, width_, 0.0F)
                : std::copy_n(table + row * width_, width_, spec_.y + i * width_);
      }
    });
  }

  void Backward(const Pass& pass) override {
    float* table = pass.Gradient(weight_);
    if (!spec_.adds_to_tensors) ZeroArray(pass.layout.RangeOf(weight_).size(), table);
    ParallelForRanges(width_, kColumnsInCall, [&](Range columns) {
      for (int64_t i = 0; i < rows(); ++i) {
        if (RowOf(i) < 0) continue;
        float* sum = table + RowOf(i) * width_ + columns.lo;
        VectorAdd(sum, spec_.dy + i * width_ + columns.lo, columns.size(), sum);
      }
    });
  }

 protected:
  const OpSpec& spec() const { return spec_; }

 private:
  virtual int64_t RowOf(int64_t i) const = 0;
  int64_t rows() const { return spec_.OutputSize() / width_; }

  OpSpec spec_;
  int weight_;
  int64_t width_;
};

class Embedding final : public Lookup {
 public:
  explicit Embedding(const OpSpec& spec)
      : Lookup(spec, spec.out.channels), rows_(spec.node->Int("rows")) {}

 private:
  int64_t RowOf(int64_t i) const override {
    const int64_t token = static_cast<const int64_t*>(spec().inputs[0])[i];
    return token < rows_ ? token : -1;
  }

  int64_t rows_;
};

class Parameter final : public Lookup {
 public:
  explicit Parameter(const OpSpec& spec) : Lookup(spec, spec.out.size()) {}

 private:
  int64_t RowOf(int64_t /*i*/) const override { return 0; }
};

class Constant final : public Kernel {
 public:
  explicit Constant(const OpSpec& spec) : spec_(spec), data_(spec.node->Data("data")) {}

  void Forward(const Pass& /*pass*/) override {
    auto* to = static_cast<char*>(spec_.outputs[0]);
    for (int64_t i = 0; i < spec_.examples; ++i) to = std::ranges::copy(data_, to).out;
  }

 private:
  OpSpec spec_;
  std::string_view data_;
};

class Draw final : public Kernel {
 public:
  explicit Draw(const OpSpec& spec) : spec_(spec), key_(DropoutOf(*spec.node)) {}

  void Forward(const Pass& pass) override {
    const Random draws = key_.Draws(pass.step.value(), pass.slice);
    ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
      for (int64_t i = at; i < at + size; ++i)
        spec_.y[i] = spec_.training ? draws.Uniform(i) : 0.5F;
    });
  }

 private:
  OpSpec spec_;
  Dropout key_;
};

}  // namespace

KernelTable InputKernels() {
  return {{"input", {Make<ReadBatch<float, &Batch::inputs>>}},
          {"tokens", {Make<ReadBatch<int64_t, &Batch::tokens>>}},
          {"rows", {Make<LookedUpRows>}},
          {"constant", {Make<Constant>}},
          {"random", {Make<Draw>}},
          {"is_token", {Make<IsToken>}},
          {"embedding", {.plan = Make<Embedding>, .adds_to_tensors = true}},
          {"parameter", {.plan = Make<Parameter>, .adds_to_tensors = true}}};
}

}  // namespace tally::cpu
