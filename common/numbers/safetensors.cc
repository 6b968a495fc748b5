#include "common/numbers/safetensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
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
absl::Status Convert(const StoredTensor& tensor, Range elements, float* values) {
  const int64_t count = Elements(tensor.shape);
  if (Elements({count, sizeof(Element)}) != std::ssize(tensor.bytes)) {
    return InputError("its bytes do not fit its shape; download or save the file again");
  }
  for (int64_t i = 0; i < elements.size(); ++i) {
    Element element;
    std::memcpy(&element, &tensor.bytes[(elements.lo + i) * sizeof element], sizeof element);
    values[i] = static_cast<float>(element);
    if (!std::isfinite(values[i])) return InputError("it holds NaN or infinity; use another file");
  }
  return absl::OkStatus();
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

absl::Status StoredTensor::ReadFloats(Range elements, float* values) const {
  if (type == "F32") return Convert<float>(*this, elements, values);
  if (type == "F16") return Convert<_Float16>(*this, elements, values);
  if (type == "BF16") return Convert<Bfloat16>(*this, elements, values);
  if (type == "F64") return Convert<double>(*this, elements, values);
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

}  // namespace tally
