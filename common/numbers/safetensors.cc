#include "common/numbers/safetensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/errors.h"
#include "nlohmann/json.hpp"

namespace tally {

namespace {

constexpr uint64_t kMaxHeader = 16 << 20;

struct Bfloat16 {
  uint16_t bits;
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <typename Element>
absl::Status Convert(const StoredTensor& tensor, float* values) {
  const int64_t count = Elements(tensor.shape);
  if (Elements({count, sizeof(Element)}) != std::ssize(tensor.bytes)) {
    return InputError("its bytes do not fit its shape; download or save the file again");
  }
  for (int64_t i = 0; i < count; ++i) {
    Element element;
    std::memcpy(&element, &tensor.bytes[i * sizeof element], sizeof element);
    values[i] = static_cast<float>(element);
    if (!std::isfinite(values[i])) return InputError("it holds NaN or infinity; use another file");
  }
  return absl::OkStatus();
}

std::string TypeOf(const proto::Tensor& tensor) {
  if (tensor.role() == proto::Tensor::COUNTER) return "I64";
  return tensor.type().empty() ? "F32" : tensor.type();
}

Payload RowMajor(const proto::Tensor& tensor, Payload stored) {
  if (tensor.order().empty()) return stored;
  Shape strides(tensor.shape_size());
  int64_t size = 1;
  for (const int dimension : std::views::reverse(tensor.order())) {
    strides[dimension] = std::exchange(size, size * tensor.shape(dimension));
  }
  std::vector<float> scratch;
  const float* from = ReadFloats(stored, scratch);
  const Floats to = AllocateFloats(size);
  for (int64_t i = 0; i < size; ++i) {
    int64_t at = 0;
    int64_t rest = i;
    for (int dimension = tensor.shape_size(); dimension-- > 0; rest /= tensor.shape(dimension)) {
      at += rest % tensor.shape(dimension) * strides[dimension];
    }
    to[i] = from[at];
  }
  return Share(to, 0, size);
}

std::optional<Shape> CountsOf(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape counts;
  for (const nlohmann::json& count : *list) {
    if (!count.is_number_unsigned() || count.get<int64_t>() < 0) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

}  // namespace

absl::Status StoredTensor::ReadFloats(float* values) const {
  if (type == "F32") return Convert<float>(*this, values);
  if (type == "F16") return Convert<_Float16>(*this, values);
  if (type == "BF16") return Convert<Bfloat16>(*this, values);
  if (type == "F64") return Convert<double>(*this, values);
  return InputError("its type is ", type, "; save it as float32, float16 or bfloat16");
}

absl::StatusOr<StoredTensors> ParseSafetensors(std::string_view file) {
  uint64_t length = 0;
  if (file.size() <= sizeof length || file[sizeof length] != '{') {
    return InputError(
        "this is not a safetensors file; in PyTorch, write one with "
        "safetensors.torch.save_file(model.state_dict(), path)");
  }
  std::memcpy(&length, file.data(), sizeof length);
  file.remove_prefix(sizeof length);
  const auto broken = [](std::string_view how) {
    return InputError("the file is ", how, "; download or save it again");
  };
  if (length > file.size()) return broken("truncated within its header");
  if (length > kMaxHeader) return InputError("its header passes the limit of 16 MiB");
  const auto index = nlohmann::json::parse(file.substr(0, length), nullptr, false);
  if (!index.is_object()) return broken("damaged");
  file.remove_prefix(length);

  StoredTensors tensors;
  for (const auto& [name, entry] : index.items()) {
    if (name == "__metadata__") continue;
    const auto type = entry.find("dtype");
    const std::optional<Shape> shape = CountsOf(entry, "shape");
    const Shape ends = CountsOf(entry, "data_offsets").value_or(Shape());
    if (type == entry.end() || !type->is_string() || !shape || ends.size() != 2 ||
        ends[0] > ends[1]) {
      return broken("damaged");
    }
    if (ends[1] > std::ssize(file)) return broken("truncated");
    tensors[name] = {type->get<std::string>(), *shape, file.substr(ends[0], ends[1] - ends[0])};
  }
  return tensors;
}

Payload EncodeSafetensors(const Layout& layout, absl::Span<const Payload> chunks) {
  Payload flat;
  for (const Payload& chunk : chunks) flat.Append(chunk);

  // The format allows no padding between tensors, so wider types go first to stay aligned.
  std::vector<int> order(layout.num_tensors());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int i) { return BytesPerElement(TypeOf(layout.tensor(i))); });

  nlohmann::ordered_json index = {{"__metadata__", {{"format", "pt"}}}};
  Payload data;
  for (const int i : order) {
    const proto::Tensor& tensor = layout.tensor(i);
    const size_t start = data.size();
    data.Append(RowMajor(tensor, flat.Subcord(FloatBytes(tensor.offset()), BytesOf(tensor))));
    index[tensor.name()] = {{"dtype", TypeOf(tensor)},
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
