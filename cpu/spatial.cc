// Ops that pool or move an image's values.

#include <algorithm>

#include "common/numbers/vector_add.h"
#include "cpu/kernels.h"

namespace tally::cpu {
namespace {

class MaxPool final : public Kernel {
 public:
  MaxPool(const OpSpec& spec, const dnnl::pooling_forward::primitive_desc& desc,
          LaneResources& resources)
      : spec_(spec), forward_(resources, desc, {DNNL_ARG_SRC, DNNL_ARG_WORKSPACE, DNNL_ARG_DST}) {
    winners_.Reserve(desc.workspace_desc());
    if (spec.dx == nullptr) return;
    backward_ = Primitive(resources,
                          dnnl::pooling_backward::primitive_desc(
                              Device(), desc.get_algorithm(), desc.src_desc(), desc.dst_desc(),
                              desc.get_strides(), desc.get_kernel(), desc.get_dilations(),
                              desc.get_padding_l(), desc.get_padding_r(), desc, Attributes()),
                          {DNNL_ARG_DIFF_DST, DNNL_ARG_WORKSPACE, DNNL_ARG_DIFF_SRC});
  }

  void Forward(const Pass& /*pass*/) override { forward_({spec_.x, winners_.data(), spec_.y}); }

  void Backward(const Pass& /*pass*/) override {
    if (backward_) (*backward_)({spec_.dy, winners_.data(), spec_.dx});
  }

 private:
  OpSpec spec_;
  Scratch winners_;
  Primitive forward_;
  std::optional<Primitive> backward_;
};

// oneDNN has no adaptive pooling.
class AvgPool final : public Kernel {
 public:
  AvgPool(const op::AvgPool& op, const OpSpec& spec)
      : op_(op), spec_(spec), channels_(spec.in.channels) {}

  void Forward(const Pass& /*pass*/) override {
    std::fill_n(spec_.y, spec_.examples * spec_.out.size(), 0.0F);
    ForEachWindow([&](int64_t out, float area, const auto& for_each_input) {
      float* y = spec_.y + out;
      for_each_input([&](int64_t in) { VectorAdd(y, spec_.x + in, channels_, y); });
      for (int64_t c = 0; c < channels_; ++c) y[c] /= area;
    });
  }

  void Backward(const Pass& /*pass*/) override {
    std::fill_n(spec_.dx, spec_.examples * spec_.in.size(), 0.0F);
    ForEachWindow([&](int64_t out, float area, const auto& for_each_input) {
      float* dy = spec_.dy + out;
      for (int64_t c = 0; c < channels_; ++c) dy[c] /= area;
      for_each_input([&](int64_t in) { VectorAdd(spec_.dx + in, dy, channels_, spec_.dx + in); });
    });
  }

 private:
  // Pixels are given by where their channels start.
  template <typename Visit>
  void ForEachWindow(const Visit& visit) const {
    for (int64_t pixel = 0; pixel < spec_.examples * spec_.out.pixels(); ++pixel) {
      const int64_t top = pixel / spec_.out.pixels() * spec_.in.height;
      const auto row = static_cast<int>(pixel / spec_.out.width % spec_.out.height);
      const auto column = static_cast<int>(pixel % spec_.out.width);
      const Axis::Span down = op_.rows.InputsUnder(row);
      const Axis::Span across = op_.columns.InputsUnder(column);
      visit(pixel * channels_, op_.rows.Length(row) * op_.columns.Length(column),
            [&](const auto& visit_input) {
              for (int64_t y = top + down.lo; y < top + down.hi; ++y) {
                for (int x = across.lo; x < across.hi; ++x) {
                  visit_input((y * spec_.in.width + x) * channels_);
                }
              }
            });
    }
  }

  op::AvgPool op_;
  OpSpec spec_;
  int64_t channels_;
};

class Reshape final : public Kernel {
 public:
  Reshape(const OpSpec& spec, const Desc& from, const Desc& to, LaneResources& resources)
      : spec_(spec),
        forward_(Primitive::Reorder(resources, from, to)),
        backward_(Primitive::Reorder(resources, to, from)) {}

  void Forward(const Pass& /*pass*/) override { forward_({spec_.x, spec_.y}); }
  void Backward(const Pass& /*pass*/) override { backward_({spec_.dy, spec_.dx}); }

 private:
  OpSpec spec_;
  Primitive forward_;
  Primitive backward_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::MaxPool& op, const OpSpec& spec, PlanContext context) {
  const auto& [rows, columns] = op;
  const dnnl::memory::dims padding{rows.padding, columns.padding};
  const dnnl::pooling_forward::primitive_desc desc(
      Device(), ForwardKind(spec), dnnl::algorithm::pooling_max, ValueDesc(spec.examples, spec.in),
      ValueDesc(spec.examples, spec.out), {rows.stride, columns.stride},
      {rows.kernel, columns.kernel},
      /*dilation=*/{0, 0}, padding, padding, Attributes());
  return std::make_unique<MaxPool>(spec, desc, context.resources);
}

std::unique_ptr<Kernel> PlanKernel(const op::Reshape& /*op*/, const OpSpec& spec,
                                   PlanContext context) {
  const Desc image = ValueDesc(spec.examples, spec.out.flat ? spec.in : spec.out);
  const Desc flat = FloatDesc(image.get_dims(), Tag::nchw);
  return spec.out.flat ? std::make_unique<Reshape>(spec, image, flat, context.resources)
                       : std::make_unique<Reshape>(spec, flat, image, context.resources);
}

std::unique_ptr<Kernel> PlanKernel(const op::AvgPool& op, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<AvgPool>(op, spec);
}

}  // namespace tally::cpu
