#include "model/pretrained.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/numbers/floats.h"
#include "model/init.h"

namespace tally {
namespace {

// timm has VGG's classifier under other names, and its first two layers as convolutions.
std::string TimmName(std::string_view name) {
  return absl::StrReplaceAll(name, {{"classifier.0.", "pre_logits.fc1."},
                                    {"classifier.3.", "pre_logits.fc2."},
                                    {"classifier.6.", "head.fc."}});
}

// Removes the tensor from `stored`. The wrappers of PyTorch put their prefixes before its name, and
// Hugging Face's models without a head leave theirs out.
std::optional<StoredTensor> Take(const std::string& name, StoredTensors& stored) {
  std::vector names = {name, "module." + name, "_orig_mod." + name, TimmName(name)};
  for (const std::string_view base : {"transformer.", "model.", "vit."})
    names.emplace_back(absl::StripPrefix(name, base));
  for (const std::string& known : names) {
    if (auto found = stored.extract(known)) return std::move(found.mapped());
  }
  return std::nullopt;
}

// A model with a shorter context takes the first rows.
bool HasMorePositions(const Shape& stored, const proto::Tensor& wanted) {
  return wanted.name() == "transformer.wpe.weight" && stored.size() == 2 &&
         stored[0] > wanted.shape(0) && stored[1] == wanted.shape(1);
}

bool Fits(const Shape& stored, const Shape& wanted) {
  const bool is_linear_as_conv = stored.size() == 4 && wanted.size() == 2 &&
                                 stored[0] == wanted[0] && Elements(stored) == Elements(wanted);
  return stored == wanted || is_linear_as_conv;
}

// Older files of Hugging Face's have these constants.
bool IsConstant(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".rotary_emb.inv_freq");
}

// A file may have a tied head a second time, under its own name.
absl::Status DropTiedHead(const Graph& graph, const Pretrained& loaded, StoredTensors& stored) {
  const GraphNode& head = graph.loss();
  if (!head.shares_tensors) return absl::OkStatus();
  const auto own = stored.extract(head.message.module() + ".weight");
  if (!own || own.mapped().bytes == loaded.tensors.at(head.tensors.at("weight")).bytes)
    return absl::OkStatus();
  return InputError("the file's '", own.key(),
                    "' differs from its embeddings; add 'tied: false' to the preset");
}

absl::Status InTensor(const proto::Tensor& tensor, const absl::Status& error) {
  return Prefixed(absl::StrCat("tensor '", tensor.name(), "'"), error);
}

absl::Status CheckShape(const StoredTensor& from, const proto::Tensor& to, bool is_head) {
  if (to.role() == proto::Tensor::COUNTER || HasMorePositions(from.shape, to) ||
      Fits(from.shape, {to.shape().begin(), to.shape().end()}))
    return absl::OkStatus();
  return InputError("it has shape ", ShapeText(from.shape), " in the file, and ",
                    ShapeText(to.shape()), " in the model; ",
                    is_head ? "to train a new last layer, add 'new_head: true' to 'model'"
                            : "give the model and the input that the file is for");
}

// The tensors of the last layer that has any, unless an earlier one has them too.
std::set<int> HeadOf(const Graph& graph) {
  const auto last =
      std::ranges::find_if(std::views::reverse(graph.nodes),
                           [](const GraphNode& node) { return !node.tensors.empty(); });
  if (last == graph.nodes.rend() || last->shares_tensors) return {};
  const auto tensors = std::views::values(last->tensors);
  return {tensors.begin(), tensors.end()};
}

std::string_view RemedyForMissing(const Graph& graph, bool is_head) {
  if (!is_head) return "";
  return graph.scores_positions() ? "add 'tied: true' to the preset, or "
                                  : "add 'new_head: true' to 'model', or ";
}

}  // namespace

absl::StatusOr<Pretrained> FindPretrained(const Graph& graph, std::string_view file,
                                          bool new_head) {
  ASSIGN_OR_RETURN(StoredTensors stored, ParseSafetensors(file));
  const Layout& layout = graph.layout;
  Pretrained loaded;
  const std::set<int> head = HeadOf(graph);
  if (new_head && head.empty())
    return InputError("a tied head cannot be new; remove 'new_head', or add 'tied: false'");
  std::vector<std::string> taken;
  std::vector<std::string> drawn;
  for (int i = 0; i < layout.num_tensors(); ++i) {
    const proto::Tensor& tensor = layout.tensor(i);
    const std::optional<StoredTensor> found = Take(tensor.name(), stored);
    if (new_head && head.contains(i)) {
      drawn.push_back(tensor.name());
    } else if (found) {
      RETURN_IF_ERROR(InTensor(tensor, CheckShape(*found, tensor, head.contains(i))));
      loaded.tensors[i] = *found;
      taken.push_back(tensor.name());
      if (HasMorePositions(found->shape, tensor)) {
        loaded.notes.push_back(absl::StrCat(
            "took the first ", tensor.shape(0), " of the file's ", found->shape[0],
            " positions; 'positions: ", found->shape[0], "' in the preset keeps them all"));
      }
    } else if (tensor.role() != proto::Tensor::COUNTER) {
      return InputError("the file has no tensor '", tensor.name(), "'",
                        stored.empty() ? "" : ", but has '" + stored.begin()->first + "'", "; ",
                        RemedyForMissing(graph, head.contains(i)), "give the model that it is for");
    }
  }

  RETURN_IF_ERROR(DropTiedHead(graph, loaded, stored));
  std::erase_if(stored, [](const auto& tensor) { return IsConstant(tensor.first); });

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

absl::StatusOr<Payload> MakeChunk(const Graph& graph, const Pretrained& pretrained, uint64_t seed,
                                  ChunkId chunk) {
  const Range floats = graph.layout.chunk(chunk).range;
  const Floats weights = AllocateUnalignedFloats(floats.size());
  for (const auto& [index, range] : graph.layout.chunk(chunk).segments) {
    const proto::Tensor& tensor = graph.layout.tensor(index);
    const int64_t first = floats.lo + range.lo - tensor.offset();
    const Range elements{first, first + range.size()};
    const auto found = pretrained.tensors.find(index);
    if (found == pretrained.tensors.end()) {
      DrawTensor(graph, index, seed, elements, &weights[range.lo]);
    } else if (const StoredTensor& stored = found->second; !tensor.type().empty()) {
      if (stored.type != tensor.type() || std::ssize(stored.bytes) != BytesOf(tensor))
        return InTensor(tensor, InputError("it is not of type ", tensor.type()));
      stored.bytes.copy(reinterpret_cast<char*>(&weights[range.lo]), FloatBytes(range.size()),
                        FloatBytes(first));
    } else if (tensor.role() != proto::Tensor::COUNTER) {
      RETURN_IF_ERROR(InTensor(tensor, stored.ReadFloats(elements, &weights[range.lo])));
    } else if (stored.type == "I64" && stored.bytes.size() == sizeof(int64_t)) {
      std::memcpy(&weights[range.lo], stored.bytes.data(), stored.bytes.size());
    }
  }
  return Share(weights, 0, floats.size());
}

absl::StatusOr<std::vector<Payload>> LoadWeights(const Graph& graph, std::string_view file) {
  ASSIGN_OR_RETURN(const Pretrained pretrained, FindPretrained(graph, file));
  std::vector<Payload> chunks;
  for (const ChunkId id : graph.layout.AllChunks()) {
    ASSIGN_OR_RETURN(chunks.emplace_back(), MakeChunk(graph, pretrained, /*seed=*/0, id));
  }
  return chunks;
}

}  // namespace tally
