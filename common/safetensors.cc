#include "common/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "nlohmann/json.hpp"

namespace tally {

Payload EncodeSafetensors(const Layout& layout, absl::Span<const Payload> chunks) {
  Payload flat;
  for (const Payload& chunk : chunks) flat.Append(chunk);

  // The format allows no padding between tensors, so the wider type goes first to stay aligned.
  const auto is_counter = [&](int i) { return layout.tensor(i).role() == proto::Tensor::COUNTER; };
  std::vector<int> order(layout.num_tensors());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, is_counter);

  nlohmann::ordered_json index = {{"__metadata__", {{"format", "pt"}}}};
  Payload data;
  for (const int i : order) {
    const proto::Tensor& tensor = layout.tensor(i);
    const size_t start = data.size();
    data.Append(flat.Subcord(FloatBytes(tensor.offset()), FloatBytes(layout.RangeOf(i).size())));
    index[tensor.name()] = {{"dtype", is_counter(i) ? "I64" : "F32"},
                            {"shape", Shape(tensor.shape().begin(), tensor.shape().end())},
                            {"data_offsets", {start, data.size()}}};
  }

  std::string header = index.dump();
  header.resize(RoundUp(std::ssize(header), sizeof(uint64_t)), ' ');
  const uint64_t length = header.size();
  Payload file(std::string_view(reinterpret_cast<const char*>(&length), sizeof length));
  file.Append(header);
  file.Append(data);
  return file;
}

}  // namespace tally
