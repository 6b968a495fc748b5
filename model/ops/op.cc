#include "model/ops/op.h"

#include <algorithm>

#include "common/base/text.h"

namespace tally {

absl::Status CheckInputs(const GraphNode& node, const std::vector<ScalarType>& elements) {
  if (std::ranges::equal(node.in, elements, {}, &ValueType::element)) return absl::OkStatus();
  return InputError("needs ", Count(std::ssize(elements), "input"), ", ",
                    std::ranges::count(elements, ScalarType::kFloat),
                    " of floats, but gets others");
}

absl::Status CheckImage(const ValueType& in) {
  if (in.is_image) return absl::OkStatus();
  return InputError("needs an input of shape [channels, height, width], but gets ",
                    ShapeText(in.shape), "; move it before 'flatten' and 'linear', or give ",
                    "'model.input' three numbers");
}

absl::Status CheckRows(const ValueType& in, std::optional<size_t> rank) {
  if (in.is_image) {
    return InputError("needs a flat input such as ", ShapeText({in.size()}), ", but gets ",
                      ShapeText(in.shape), "; put 'flatten' before it");
  }
  if (in.rank() == rank.value_or(in.rank())) return absl::OkStatus();
  return InputError("needs an input of ", Count(static_cast<int64_t>(*rank), "dimension"),
                    ", but gets ", ShapeText(in.shape));
}

absl::Status CheckSplits(int64_t count, std::string_view noun, int64_t parts,
                         std::string_view key) {
  if (parts > 0 && count % parts == 0) return absl::OkStatus();
  return InputError("has ", Count(count, noun), ", which cannot be split into ", parts, " equal ",
                    key, "; change '", key, "'");
}

}  // namespace tally
