#include "cuda/memory/device_batch.h"

#include <algorithm>

namespace tally::cuda {

void DeviceBatch::Fill(const Batch& batch) {
  if (!stream_.gpu().status().ok()) return;
  contents_ = {RoundUp(std::ssize(batch.inputs), batch.tokens.empty() ? 1 : 2),
               2 * std::ssize(batch.tokens), std::ssize(batch.labels), std::ssize(batch.values),
               std::ssize(batch.rows)};
  uploaded_ = false;
  std::ranges::copy(batch.inputs, floats_.host.get());
  float* tokens = floats_.host.get() + contents_.inputs;
  std::ranges::copy(batch.tokens, reinterpret_cast<int64_t*>(tokens));
  float* targets = tokens + contents_.tokens;
  std::ranges::copy(batch.values, targets);
  std::ranges::copy(batch.labels, reinterpret_cast<int32_t*>(targets));
  std::ranges::copy(batch.rows, floats_.host.get() + contents_.before_rows());
}

void DeviceBatch::Upload(const DeviceBatch& source) {
  contents_ = source.contents_;
  stream_.Copy(source.floats_.host.get(), floats_.device.get(),
               contents_.before_rows() + contents_.rows);
  stream_.Synchronize();
  uploaded_ = true;
}

void DeviceBatch::PointTo(SliceArguments& arguments) const {
  arguments.inputs = floats_.device.get();
  arguments.tokens = reinterpret_cast<const int64_t*>(arguments.inputs + contents_.inputs);
  const float* targets = arguments.inputs + contents_.inputs + contents_.tokens;
  arguments.labels = contents_.labels > 0 ? reinterpret_cast<const int32_t*>(targets) : nullptr;
  arguments.values = contents_.values > 0 ? targets : nullptr;
  arguments.rows = arguments.inputs + contents_.before_rows();
}

}  // namespace tally::cuda
