#pragma once

#include <cstdint>
#include <map>

namespace tally {

// The figures of a slice, or of a node of the sum tree. See `Totals` in proto/totals.proto.
struct Totals {
  int64_t examples = 0;
  double loss = 0;
  double weight = 0;
  double correct = 0;
  std::map<int, int64_t> absent;  // By tensor: the examples of the slices that lack it.
  bool nonfinite = false;

  // The examples of the slices that produced `tensor`.
  int64_t Present(int tensor) const {
    const auto found = absent.find(tensor);
    return examples - (found == absent.end() ? 0 : found->second);
  }

  friend Totals operator+(Totals left, const Totals& right) {
    left.examples += right.examples;
    left.loss += right.loss;
    left.weight += right.weight;
    left.correct += right.correct;
    left.nonfinite |= right.nonfinite;
    for (const auto& [tensor, examples] : right.absent) left.absent[tensor] += examples;
    return left;
  }
};

}  // namespace tally
