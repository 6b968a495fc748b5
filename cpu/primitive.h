#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <unordered_map>
#include <vector>

#include "common/numbers/floats.h"
#include "dnnl.hpp"
#include "model/graph.h"

// A thin layer over oneDNN. Like oneDNN, it throws dnnl::error, which the back end's edge catches.
namespace tally::cpu {

using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& Device();

// Attributes for every primitive: the lane owns its scratch memory.
dnnl::primitive_attr Attributes();

Desc FloatDesc(const dnnl::memory::dims& dims, Tag tag);
// `examples` of a value, as the graph lays it out.
Desc ValueDesc(int64_t examples, Dims dims);
inline dnnl::memory::dims Pair(std::array<int64_t, 2> pair) { return {pair[0], pair[1]}; }

inline int64_t FloatsIn(const Desc& desc) {
  return CeilDiv(static_cast<int64_t>(desc.get_size()), sizeof(float));
}

// Memory that is free to reuse between ops. Kernels ask for it as they are planned.
class Scratch {
 public:
  void Reserve(int64_t floats);
  void Reserve(const Desc& desc) { Reserve(FloatsIn(desc)); }
  float* data() const { return floats_.get(); }

 private:
  int64_t size_ = 0;
  Floats floats_;
};

// What the kernels of one lane share.
struct LaneResources {
  dnnl::stream stream{Device()};
  Scratch scratchpad;  // oneDNN's own.
  Scratch staging;     // For a kernel's own steps in between.
};

// A primitive that is planned once, and then called like a function.
class Primitive {
 public:
  // `parameters` are DNNL_ARG_ constants. Calls give their addresses in the same order; one that
  // the primitive does not have, such as a missing bias, is ignored.
  Primitive(LaneResources& resources, const dnnl::primitive_desc_base& desc,
            std::initializer_list<int> parameters);

  // Takes a source and a destination.
  static Primitive Reorder(LaneResources& resources, const Desc& from, const Desc& to);

  void operator()(std::initializer_list<const void*> addresses) const;

 private:
  dnnl::memory Bind(const dnnl::primitive_desc_base& desc, int parameter);

  LaneResources* resources_;
  dnnl::primitive primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
  std::vector<dnnl::memory> in_order_;
  dnnl::memory scratchpad_;
};

}  // namespace tally::cpu
