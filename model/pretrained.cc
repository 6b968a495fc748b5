#include "model/pretrained.h"

#include <cstring>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/numbers/safetensors.h"
#include "model/init.h"

namespace tally {
namespace {

// timm has VGG's classifier under other names, and its first two layers as convolutions.
std::string TimmName(std::string_view name) {
  return absl::StrReplaceAll(name, {{"classifier.0.", "pre_logits.fc1."},
                                    {"classifier.3.", "pre_logits.fc2."},
                                    {"classifier.6.", "head.fc."}});
}

// Removes the tensor from `stored`. The wrappers of PyTorch put their prefixes before its name.
std::optional<StoredTensor> Take(const std::string& name, StoredTensors& stored) {
  for (const std::string& known : {name, "module." + name, "_orig_mod." + name, TimmName(name)}) {
    if (auto found = stored.extract(known)) return std::move(found.mapped());
  }
  return std::nullopt;
}

bool Fits(const Shape& stored, const Shape& wanted) {
  const bool is_linear_as_conv = stored.size() == 4 && wanted.size() == 2 &&
                                 stored[0] == wanted[0] && Elements(stored) == Elements(wanted);
  return stored == wanted || is_linear_as_conv;
}

absl::Status Copy(const StoredTensor& from, const proto::Tensor& to, bool is_head, float* weights) {
  if (to.role() == proto::Tensor::COUNTER) {
    if (from.type == "I64" && from.bytes.size() == sizeof(int64_t)) {
      std::memcpy(weights + to.offset(), from.bytes.data(), from.bytes.size());
    }
    return absl::OkStatus();
  }
  if (Fits(from.shape, {to.shape().begin(), to.shape().end()})) {
    return from.ReadFloats(weights + to.offset());
  }
  return InputError("it has shape ", ShapeText(from.shape), " in the file, and ",
                    ShapeText(to.shape()), " in the model; ",
                    is_head ? "to train a new last layer, add 'new_head: true' to 'model'"
                            : "give the model and the input that the file is for");
}

Range HeadOf(const Graph& graph) {
  Range head;
  for (const Graph::Value& value : graph.values) {
    if (!value.tensors.empty()) head = value.tensors;
  }
  return head;
}

}  // namespace

absl::StatusOr<Pretrained> LoadWeights(const Graph& graph, std::string_view file, bool new_head,
                                       uint64_t seed) {
  ASSIGN_OR_RETURN(StoredTensors stored, ParseSafetensors(file));
  const Layout& layout = graph.layout;
  const Floats weights = AllocateFloats(layout.size());
  const Range head = HeadOf(graph);
  std::vector<std::string> taken;
  std::vector<std::string> drawn;
  for (int i = 0; i < layout.num_tensors(); ++i) {
    const proto::Tensor& tensor = layout.tensor(i);
    const std::optional<StoredTensor> found = Take(tensor.name(), stored);
    if (new_head && head.Contains(i)) {
      DrawTensor(graph, i, seed, weights.get());
      drawn.push_back(tensor.name());
    } else if (found) {
      const absl::Status copied = Copy(*found, tensor, head.Contains(i), weights.get());
      if (!copied.ok()) return Prefixed(absl::StrCat("tensor '", tensor.name(), "'"), copied);
      taken.push_back(tensor.name());
    } else if (tensor.role() != proto::Tensor::COUNTER) {
      return InputError("the file has no tensor '", tensor.name(), "'",
                        stored.empty() ? "" : ", but has '" + stored.begin()->first + "'", "; ",
                        head.Contains(i) ? "add 'new_head: true' to 'model', or " : "",
                        "give the model that it is for");
    }
  }

  Pretrained loaded{CutIntoChunks(layout, weights)};
  loaded.notes.push_back(
      absl::StrCat("took ", Count(std::ssize(taken), "tensor"), ": ", Some(taken)));
  if (!drawn.empty()) loaded.notes.push_back("drew a new head: " + Some(drawn));
  std::vector<std::string> unused;
  for (const auto& [name, tensor] : stored) unused.push_back(name);
  if (!unused.empty()) {
    loaded.notes.push_back(absl::StrCat("warning: the model has no place for ",
                                        Count(std::ssize(unused), "tensor"), ": ", Some(unused)));
  }
  return loaded;
}

}  // namespace tally
