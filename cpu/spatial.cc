// Ops that pool or move an image's values.

#include <algorithm>

#include "common/numbers/vector_add.h"
#include "cpu/kernels.h"

namespace tally::cpu {
namespace {

class MaxPool final : public Kernel {
 public:
  MaxPool(const Site& site, const dnnl::pooling_forward::primitive_desc& desc, Lane& lane)
      : site_(site), forward_(lane, desc, {DNNL_ARG_SRC, DNNL_ARG_WORKSPACE, DNNL_ARG_DST}) {
    winners_.Reserve(desc.workspace_desc());
    if (site.dx == nullptr) return;
    backward_ = Primitive(lane,
                          dnnl::pooling_backward::primitive_desc(
                              Device(), desc.get_algorithm(), desc.src_desc(), desc.dst_desc(),
                              desc.get_strides(), desc.get_kernel(), desc.get_dilations(),
                              desc.get_padding_l(), desc.get_padding_r(), desc, Attributes()),
                          {DNNL_ARG_DIFF_DST, DNNL_ARG_WORKSPACE, DNNL_ARG_DIFF_SRC});
  }

  void Forward(const Pass& /*pass*/) override { forward_({site_.x, winners_.data(), site_.y}); }

  void Backward(const Pass& /*pass*/) override {
    if (backward_) (*backward_)({site_.dy, winners_.data(), site_.dx});
  }

 private:
  Site site_;
  Scratch winners_;
  Primitive forward_;
  std::optional<Primitive> backward_;
};

// oneDNN has no adaptive pooling.
class AvgPool final : public Kernel {
 public:
  AvgPool(const op::AvgPool& op, const Site& site)
      : op_(op), site_(site), channels_(site.in.channels) {}

  void Forward(const Pass& /*pass*/) override {
    std::fill_n(site_.y, site_.examples * site_.out.size(), 0.0F);
    ForEachWindow([&](int64_t out, float area, const auto& for_each_input) {
      float* y = site_.y + out;
      for_each_input([&](int64_t in) { VectorAdd(y, site_.x + in, channels_, y); });
      for (int64_t c = 0; c < channels_; ++c) y[c] /= area;
    });
  }

  void Backward(const Pass& /*pass*/) override {
    std::fill_n(site_.dx, site_.examples * site_.in.size(), 0.0F);
    ForEachWindow([&](int64_t out, float area, const auto& for_each_input) {
      float* dy = site_.dy + out;
      for (int64_t c = 0; c < channels_; ++c) dy[c] /= area;
      for_each_input([&](int64_t in) { VectorAdd(site_.dx + in, dy, channels_, site_.dx + in); });
    });
  }

 private:
  // Pixels are given by where their channels start.
  template <typename Visit>
  void ForEachWindow(const Visit& visit) const {
    for (int64_t pixel = 0; pixel < site_.examples * site_.out.pixels(); ++pixel) {
      const int64_t top = pixel / site_.out.pixels() * site_.in.height;
      const auto row = static_cast<int>(pixel / site_.out.width % site_.out.height);
      const auto column = static_cast<int>(pixel % site_.out.width);
      const Axis::Span down = op_.rows.InputsUnder(row);
      const Axis::Span across = op_.columns.InputsUnder(column);
      visit(pixel * channels_, op_.rows.Length(row) * op_.columns.Length(column),
            [&](const auto& visit_input) {
              for (int64_t y = top + down.lo; y < top + down.hi; ++y) {
                for (int x = across.lo; x < across.hi; ++x) {
                  visit_input((y * site_.in.width + x) * channels_);
                }
              }
            });
    }
  }

  op::AvgPool op_;
  Site site_;
  int64_t channels_;
};

class Reshape final : public Kernel {
 public:
  Reshape(const Site& site, const Desc& from, const Desc& to, Lane& lane)
      : site_(site),
        forward_(Primitive::Reorder(lane, from, to)),
        backward_(Primitive::Reorder(lane, to, from)) {}

  void Forward(const Pass& /*pass*/) override { forward_({site_.x, site_.y}); }
  void Backward(const Pass& /*pass*/) override { backward_({site_.dy, site_.dx}); }

 private:
  Site site_;
  Primitive forward_;
  Primitive backward_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::MaxPool& op, const Site& site, Workshop shop) {
  const auto& [rows, columns] = op;
  const dnnl::memory::dims padding{rows.padding, columns.padding};
  const dnnl::pooling_forward::primitive_desc desc(
      Device(), ForwardKind(site), dnnl::algorithm::pooling_max, ValueDesc(site.examples, site.in),
      ValueDesc(site.examples, site.out), {rows.stride, columns.stride},
      {rows.kernel, columns.kernel},
      /*dilation=*/{0, 0}, padding, padding, Attributes());
  return std::make_unique<MaxPool>(site, desc, shop.lane);
}

std::unique_ptr<Kernel> PlanKernel(const op::Reshape& /*op*/, const Site& site, Workshop shop) {
  const Desc image = ValueDesc(site.examples, site.out.flat ? site.in : site.out);
  const Desc flat = FloatDesc(image.get_dims(), Tag::nchw);
  return site.out.flat ? std::make_unique<Reshape>(site, image, flat, shop.lane)
                       : std::make_unique<Reshape>(site, flat, image, shop.lane);
}

std::unique_ptr<Kernel> PlanKernel(const op::AvgPool& op, const Site& site, Workshop /*shop*/) {
  return std::make_unique<AvgPool>(op, site);
}

}  // namespace tally::cpu
