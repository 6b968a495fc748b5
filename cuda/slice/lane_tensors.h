#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/range.h"
#include "common/numbers/layout.h"
#include "cuda/slice/lane_resources.h"

namespace tally::cuda {

// A lane's own copies of the weights and of their gradients. They have fixed addresses, which a
// CUDA graph needs, and the types and the order that the libraries want.
class LaneTensors {
 public:
  // By default, floats in the flat vector's order.
  struct Storage {
    Type weight = Type::kFloat;
    Type gradient = Type::kFloat;
    int64_t channels = 1;  // Of a filter.
    int64_t taps = 1;
  };

  // Keeps references to both.
  LaneTensors(const Layout& layout, LaneResources& resources);

  void SetStorage(int tensor, Storage storage) { storage_[tensor] = storage; }
  // Once the resources are allocated. `bands` are whole tensors.
  void Start(const std::vector<Range>& bands);

  int64_t SizeOf(int tensor) const { return layout_.RangeOf(tensor).size(); }
  Numbers Weight(int tensor) const { return {At(weights_, tensor), storage_[tensor].weight}; }
  Numbers Gradient(int tensor) const { return {At(gradients_, tensor), storage_[tensor].gradient}; }
  // The same for a tensor of floats. Null for none.
  float* WeightFloats(std::optional<int> tensor) const {
    return tensor ? At(weights_, *tensor) : nullptr;
  }
  float* GradientFloats(std::optional<int> tensor) const {
    return tensor ? At(gradients_, *tensor) : nullptr;
  }

  // These queue one launch.
  void ReadWeights(const SliceArguments* slice) const;
  void WriteGradients(size_t band, const SliceArguments* slice) const;

 private:
  float* At(Reserved vector, int tensor) const {
    return vector.get<float>() + layout_.tensor(tensor).offset();
  }

  const Layout& layout_;
  LaneResources& resources_;
  std::vector<Storage> storage_;
  Reserved weights_;
  Reserved gradients_;
  Mirrored<TensorCopy> copies_;  // The entries of these tables:
  Table<TensorCopy> to_read_{};
  std::vector<Table<TensorCopy>> to_write_;  // By band.
};

}  // namespace tally::cuda
