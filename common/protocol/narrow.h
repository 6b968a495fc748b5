// The arithmetic and the formats of `wire: bf16`.

#pragma once

#include <cstdint>

#include "common/numbers/floats.h"
#include "common/numbers/layout.h"

namespace tally {

// sum = left + right, with both of those and the result rounded to bfloat16. Any two may be the
// same array.
void RoundedAdd(const float* left, const float* right, int64_t size, float* sum);

// Rounds floats to bfloat16, two bytes each, and the other way round. Bytes need no alignment.
void Narrow(const float* floats, int64_t size, char* bytes);
void Widen(const char* bytes, int64_t size, float* floats);

// A chunk of a gradient is narrowed whole. `room` has at least half as many floats.
Payload NarrowGradient(const float* floats, int64_t size, Floats room);
void WidenGradient(const Payload& narrow, float* floats);

inline bool StaysExact(const proto::Tensor& tensor) {
  return tensor.frozen() || tensor.role() == proto::Tensor::COUNTER ||
         tensor.role() == proto::Tensor::DISCRETE;
}

// A chunk of weights is its tensors' pieces, end to end, each narrowed unless it stays exact.
int64_t NarrowWeightsBytes(const Layout& layout, ChunkId chunk);
Payload NarrowWeights(const Layout& layout, ChunkId chunk, const float* floats, Floats room);
// Leaves the padding as it is.
void WidenWeights(const Layout& layout, ChunkId chunk, const Payload& narrow, float* floats);

}  // namespace tally
