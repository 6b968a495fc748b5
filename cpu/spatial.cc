// Ops that only select or move an image's values: max_pool and flatten.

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

class Flatten final : public Kernel {
 public:
  Flatten(const Site& site, const Desc& image, const Desc& flat, Lane& lane)
      : site_(site),
        forward_(Primitive::Reorder(lane, image, flat)),
        backward_(Primitive::Reorder(lane, flat, image)) {}

  void Forward(const Pass& /*pass*/) override { forward_({site_.x, site_.y}); }
  void Backward(const Pass& /*pass*/) override { backward_({site_.dy, site_.dx}); }

 private:
  Site site_;
  Primitive forward_;
  Primitive backward_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::MaxPool& op, const Site& site, Workshop shop) {
  const Window& window = op.window;
  const dnnl::pooling_forward::primitive_desc desc(
      Device(), ForwardKind(site), dnnl::algorithm::pooling_max, ValueDesc(site.examples, site.in),
      ValueDesc(site.examples, site.out), Pair(window.stride), Pair(window.kernel),
      /*dilation=*/{0, 0}, Pair(window.padding), Pair(window.padding), Attributes());
  return std::make_unique<MaxPool>(site, desc, shop.lane);
}

std::unique_ptr<Kernel> PlanKernel(const op::Flatten& /*op*/, const Site& site, Workshop shop) {
  const Desc image = ValueDesc(site.examples, site.in);
  return std::make_unique<Flatten>(site, image, FloatDesc(image.get_dims(), Tag::nchw), shop.lane);
}

}  // namespace tally::cpu
