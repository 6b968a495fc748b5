// What an op's reference works with. It says what the op means, in plain loops.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "common/base/ids.h"
#include "common/numbers/batch.h"
#include "model/ops/node.h"
#include "model/ops/tape.h"

namespace tally::reference {

struct Slice {
  Step step;
  int64_t index;
};

struct Result {
  std::vector<double> outputs;
  double loss = 0;  // Summed.
  double weight = 0;
  double correct = 0;
  // In training: the slice's contribution to each tensor, which is empty for an absent one.
  std::vector<std::vector<double>> gradients;
  Numbers rows;  // The batch's, as the `rows` nodes have read them.
  std::vector<double> row_gradient;
};

// Of a number in a batch of images.
struct Position {
  static Position Of(int64_t i, Dims dims) {
    return {i / dims.size(), i / dims.pixels() % dims.channels, i / dims.width % dims.height,
            i % dims.width};
  }
  int64_t InPyTorch(Dims dims) const {
    return ((example * dims.channels + channel) * dims.height + row) * dims.width + column;
  }
  int64_t InMemory(Dims dims) const {
    return ((example * dims.height + row) * dims.width + column) * dims.channels + channel;
  }

  int64_t example;
  int64_t channel;
  int64_t row;
  int64_t column;
};

// From one order of a batch's numbers to the other. They differ only for images.
inline Numbers InPyTorch(const Numbers& stored, const ValueType& type) {
  Numbers numbers = stored;
  for (int64_t i = 0; type.is_image && i < std::ssize(stored); ++i)
    numbers[i] = stored[Position::Of(i, type.dims()).InMemory(type.dims())];
  return numbers;
}
inline Numbers InMemory(const Numbers& numbers, const ValueType& type) {
  Numbers stored = numbers;
  for (int64_t i = 0; type.is_image && i < std::ssize(numbers); ++i)
    stored[Position::Of(i, type.dims()).InMemory(type.dims())] = numbers[i];
  return stored;
}

// Values are those of the whole batch, in PyTorch's order. Integers and booleans are numbers too.
struct Call {
  // The first output, from `element(i)` for each of its numbers.
  template <typename Make>
  Numbers Each(const Make& element) const {
    Numbers numbers(batch.size * node.out[0].size());
    for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = element(i);
    return numbers;
  }
  // Where the engines keep number `i` of the first output.
  int64_t InMemory(int64_t i) const {
    const ValueType& out = node.out[0];
    return out.is_image ? Position::Of(i, out.dims()).InMemory(out.dims()) : i;
  }

  const Numbers& Tensor(std::string_view role) const { return tensors[node.Tensor(role).value()]; }
  // x * weight[i] + bias[i], or without whichever the node lacks.
  Number Affine(Number x, int64_t i) const {
    return Biased(node.Tensor("weight") ? tape.Times(x, Tensor("weight")[i]) : x, i);
  }
  Number Biased(Number x, int64_t i) const {
    return node.Tensor("bias") ? tape.Sum({x, Tensor("bias")[i]}) : x;
  }

  Tape& tape;
  const GraphNode& node;
  std::vector<Numbers> in;
  const std::vector<Numbers>& tensors;
  const Batch& batch;
  std::optional<Slice> training;
  Result& result;
};

}  // namespace tally::reference
