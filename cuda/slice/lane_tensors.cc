#include "cuda/slice/lane_tensors.h"

#include "common/numbers/floats.h"
#include "common/protocol/narrow.h"

namespace tally::cuda {

LaneTensors::LaneTensors(const Layout& layout, LaneResources& resources)
    : layout_(layout),
      resources_(resources),
      storage_(layout.num_tensors()),
      weights_(resources.ReserveFixed(FloatBytes(layout.size()))),
      gradients_(resources.ReserveFixed(FloatBytes(layout.size()))),
      copies_(resources.gpu(), 2 * layout.num_tensors()) {}

void LaneTensors::Start(const std::vector<Range>& bands) {
  if (!resources_.gpu().status().ok()) return;
  int entries = 0;
  const auto table = [&](Range floats, bool gradients) {
    Table<TensorCopy> made{.entries = copies_.device.get() + entries};
    for (int tensor = 0; tensor < layout_.num_tensors(); ++tensor) {
      const Range range = layout_.RangeOf(tensor);
      if (!floats.Contains(range) || (gradients && layout_.tensor(tensor).frozen())) continue;
      copies_.host.get()[entries++] = {.first_block = made.blocks,
                                       .offset = range.lo,
                                       .size = range.size(),
                                       .channels = storage_[tensor].channels,
                                       .taps = storage_[tensor].taps,
                                       .stays_exact = StaysExact(layout_.tensor(tensor)),
                                       .numbers = gradients ? Gradient(tensor) : Weight(tensor)};
      ++made.size;
      made.blocks += BlocksFor(range.size(), Table<TensorCopy>::kPerBlock);
    }
    return made;
  };
  to_read_ = table({0, layout_.size()}, /*gradients=*/false);
  for (const Range band : bands) to_write_.push_back(table(band, /*gradients=*/true));
  copies_.Upload(resources_.stream(), entries);
  // The start-up check runs beginnings of the graph, which leave some tensors out.
  resources_.stream().Zero(gradients_.get(), FloatBytes(layout_.size()));
}

void LaneTensors::ReadWeights(const SliceArguments* slice) const {
  resources_.stream().Launch(cuda::ReadWeights{to_read_, slice});
}

void LaneTensors::WriteGradients(size_t band, const SliceArguments* slice) const {
  if (to_write_[band].size > 0)
    resources_.stream().Launch(cuda::WriteGradients{to_write_[band], slice});
}

}  // namespace tally::cuda
