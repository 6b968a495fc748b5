#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "model/ops/function.h"
#include "model/ops/node.h"
#include "model/ops/strided.h"

namespace tally {

// A `map` over so many examples, in the form that its kernels want.
struct Mapping {
  // How the gradients of an operand's places add up to that of its array: they are summed along
  // each dimension that it repeats, and the sums belong at `places`.
  struct Summation {
    std::vector<Lines> sums;
    Strided places;
    bool fills_array;
  };

  static Mapping Of(const GraphNode& node, int64_t examples);

  Summation SummationOf(int operand) const;

  MapFunction function;
  bool is_of_floats;  // If not, it computes with int64s.
  int64_t size;
  std::array<Strided, kMostOperands> operands;
  std::array<int64_t, kMostOperands> array_sizes;
};

}  // namespace tally
