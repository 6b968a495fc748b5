#include "cpu/primitive.h"

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"

namespace tally::cpu {

const dnnl::engine& Device() {
  static const absl::NoDestructor<dnnl::engine> device(dnnl::engine::kind::cpu, 0);
  return *device;
}

dnnl::primitive_attr Attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // Otherwise an environment variable could lower the precision, on one host and not another.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

Desc FloatDesc(const dnnl::memory::dims& dims, Tag tag) {
  return {dims, dnnl::memory::data_type::f32, tag};
}

Desc ValueDesc(int64_t examples, Dims dims) {
  return FloatDesc({examples, dims.channels, dims.height, dims.width}, Tag::nhwc);
}

void Scratch::Reserve(int64_t floats) {
  if (floats > size_) floats_ = AllocateFloats(size_ = floats);
}

Primitive::Primitive(LaneResources& resources, const dnnl::primitive_desc_base& desc,
                     std::initializer_list<int> parameters)
    : resources_(&resources), primitive_(desc.get()) {
  for (const int parameter : parameters) in_order_.push_back(Bind(desc, parameter));
  scratchpad_ = Bind(desc, DNNL_ARG_SCRATCHPAD);
  resources.scratchpad.Reserve(desc.scratchpad_desc());
}

Primitive Primitive::Reorder(LaneResources& resources, const Desc& from, const Desc& to) {
  return {resources,
          dnnl::reorder::primitive_desc(Device(), from, Device(), to, Attributes()),
          {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

dnnl::memory Primitive::Bind(const dnnl::primitive_desc_base& desc, int parameter) {
  const Desc layout = desc.query_md(dnnl::query::exec_arg_md, parameter);
  if (layout.is_zero()) return {};
  return arguments_[parameter] = dnnl::memory(layout, Device(), DNNL_MEMORY_NONE);
}

void Primitive::operator()(std::initializer_list<const void*> addresses) const {
  CHECK_EQ(addresses.size(), in_order_.size());
  const auto* address = addresses.begin();
  for (const dnnl::memory& memory : in_order_) {
    if (memory) memory.set_data_handle(const_cast<void*>(*address));
    ++address;
  }
  if (scratchpad_) scratchpad_.set_data_handle(resources_->scratchpad.data());
  primitive_.execute(resources_->stream, arguments_);
}

}  // namespace tally::cpu
