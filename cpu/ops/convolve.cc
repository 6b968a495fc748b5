// `convolve` runs the kernel of a `conv`, on a model of its own whose one tensor is the filters.

#include <memory>
#include <vector>

#include "cpu/ops/families.h"
#include "cpu/scratch.h"

namespace tally::cpu {
namespace {

Layout LayoutOf(const Shape& filters) {
  proto::Layout tensors;
  tensors.add_tensors()->mutable_shape()->Add(filters.begin(), filters.end());
  return Layout::Pack(tensors).value();
}

// It owns nothing.
Floats Borrowed(const float* floats) { return {Floats(), const_cast<float*>(floats)}; }

class Convolve final : public Kernel {
 public:
  Convolve(const OpSpec& spec, PlanContext context)
      : spec_(spec),
        conv_(AsConv(*spec.node)),
        layout_(LayoutOf(spec.node->in[1].shape)),
        filters_(spec.node->in[1].size()) {
    for (int64_t example = 0; example < spec.examples; ++example) {
      const auto own = [&]<typename T>(T* array, const ValueType& type) {
        return array == nullptr ? nullptr : array + example * type.size();
      };
      const ValueType& in = spec.node->in[0];
      const ValueType& out = spec.node->out[0];
      const OpSpec images{{.node = &conv_,
                           .examples = in.shape[0],
                           .training = spec.training,
                           .in = conv_.in[0].dims(),
                           .out = conv_.out[0].dims(),
                           .outputs = {own(spec.y, out)},
                           .x = own(spec.x, in),
                           .y = own(spec.y, out),
                           .dy = own(spec.dy, out),
                           .dx = own(spec.dx, in),
                           .trains = spec.dx2 != nullptr}};
      kernels_.push_back(KernelOf(conv_).plan(images, {packings_, context.options}));
    }
  }

  void Forward(const Pass& pass) override { Run(pass, &Kernel::Forward); }

  void Backward(const Pass& pass) override {
    Run(pass, &Kernel::Backward);
    for (const auto& [tensor, filters] : packings_.unordered()) {
      for (int64_t example = 0; example < spec_.examples; ++example)
        filters.PutInOrder(spec_.dx2 + example * filters_);
    }
  }

 private:
  void Run(const Pass& pass, void (Kernel::*direction)(const Pass&)) const {
    const Scratch packed(packings_.size());
    for (int64_t example = 0; example < spec_.examples; ++example) {
      const HostWeights weights(Borrowed(spec_.x2 + example * filters_), packings_,
                                Borrowed(packed.data()));
      float* gradient = spec_.dx2 == nullptr ? nullptr : spec_.dx2 + example * filters_;
      (*kernels_[example].*direction)({layout_, weights, pass.batch, nullptr, gradient});
    }
  }

  OpSpec spec_;
  GraphNode conv_;
  Layout layout_;
  int64_t filters_;  // Their size.
  Packings packings_;
  std::vector<std::unique_ptr<Kernel>> kernels_;  // By example.
};

}  // namespace

KernelTable ConvolveKernels() { return {{"convolve", {Make<Convolve>}}}; }

}  // namespace tally::cpu
