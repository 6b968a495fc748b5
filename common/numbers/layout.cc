#include "common/numbers/layout.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>
#include <string_view>
#include <utility>

#include "common/base/errors.h"

namespace tally {
namespace {

// A small model still gets a few chunks, so that several servers and cores can share it, but none
// so short that its message costs more than its data.
constexpr int64_t kFewChunks = 4;
constexpr int64_t kShortChunk = 256;

int64_t SizeOf(const proto::Tensor& tensor) {
  return (BytesOf(tensor) - 1) / static_cast<int64_t>(sizeof(float)) + 1;
}

bool HasOrder(const proto::Tensor& tensor) {
  return tensor.order().empty() ||
         std::ranges::is_permutation(tensor.order(), std::views::iota(0, tensor.shape_size()));
}

bool HasType(const proto::Tensor& tensor) {
  const bool is_discrete = tensor.role() == proto::Tensor::DISCRETE;
  if (tensor.type().empty()) return !is_discrete;
  return BytesPerElement(tensor.type()) > 0 && (tensor.frozen() || is_discrete) &&
         tensor.order().empty();
}

absl::Status CheckTensor(const proto::Tensor& tensor) {
  if (!proto::Tensor::Role_IsValid(tensor.role()) ||
      std::ranges::any_of(tensor.shape(), [](int64_t extent) { return extent < 1; }) ||
      (tensor.role() == proto::Tensor::COUNTER && !tensor.shape().empty()) || !HasOrder(tensor) ||
      !HasType(tensor)) {
    return InputError("tensor '", tensor.name(), "' has an impossible role, shape or type");
  }
  if (SizeOf(tensor) > Layout::kMaxSize - tensor.offset()) {
    return InputError("with tensor '", tensor.name(), "' of shape ", ShapeText(tensor.shape()),
                      " the model passes the limit of 2^36 weights; make it smaller");
  }
  if (tensor.whole() && SizeOf(tensor) > Layout::kMaxWholeTensor) {
    return InputError(
        "tensor '", tensor.name(), "' of shape ", ShapeText(tensor.shape()),
        " passes the limit of ", Layout::kMaxWholeTensor,
        " weights for Muon and Adafactor, which need it whole; give it another optimizer");
  }
  return absl::OkStatus();
}

// `names` are those of the tensors.
absl::Status CheckEmbeddings(const proto::Layout& layout, std::set<std::string> names) {
  if (layout.embeddings_size() > EmbeddingTable::kMaxTables) {
    return InputError("the model passes the limit of ", EmbeddingTable::kMaxTables,
                      " embedding tables; use fewer");
  }
  int64_t room = Layout::kMaxSize;
  for (const proto::EmbeddingTable& message : layout.embeddings()) {
    RETURN_IF_ERROR(EmbeddingTable::Check(message));
    const EmbeddingTable table(message, 0);
    if (!names.insert(table.name()).second ||
        (!table.is_bounded() && !names.insert(table.keys_name()).second)) {
      return InputError("embedding table '", table.name(), "' has the name of another tensor");
    }
    room -= message.rows() * message.features();
    if (room < 0) {
      return InputError("with embedding table '", table.name(),
                        "' the model passes the limit of 2^36 first weights; use tally.Embedding");
    }
  }
  return absl::OkStatus();
}

// Where the chunks of a part begin, and where the last ends.
std::vector<int64_t> BoundsOfChunks(const Layout& layout, int first_tensor, int end_tensor) {
  constexpr int64_t kAlignment = Layout::kAlignment;
  const Range part{layout.RangeOf(first_tensor).lo,
                   RoundUp(layout.RangeOf(end_tensor - 1).hi, kAlignment)};
  const int64_t blocks = part.size() / kAlignment;
  const int64_t count = std::max(CeilDiv(part.size(), Layout::kMaxChunk),
                                 std::min(kFewChunks, part.size() / kShortChunk));
  std::vector<int64_t> bounds = {part.lo};
  int within = first_tensor;  // The tensor in which the next even bound lies.
  int leading = within;       // The same for the last bound.
  for (int64_t i = 1; i <= count; ++i) {
    int64_t bound = part.lo + blocks * i / count * kAlignment;
    while (within < end_tensor && layout.RangeOf(within).hi <= bound) ++within;
    // A whole tensor then shares its chunk with what follows, such as its bias. If that had a chunk
    // of its own, every second server would get nothing but biases.
    if (within < end_tensor && layout.tensor(within).whole()) bound = layout.RangeOf(within).lo;
    if (bound - bounds.back() > Layout::kMaxWholeTensor)
      bounds.push_back(RoundUp(layout.RangeOf(leading).hi, kAlignment));
    if (bound > bounds.back()) bounds.push_back(bound);
    leading = within;
  }
  return bounds;
}

}  // namespace

int64_t Elements(absl::Span<const int64_t> shape) {
  int64_t product = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(product, extent, &product)) {
      return std::numeric_limits<int64_t>::max();
    }
  }
  return product;
}

int64_t BytesPerElement(std::string_view type) {
  if (type == "F64" || type == "I64") return 8;
  if (type == "F32" || type == "I32") return 4;
  if (type == "F16" || type == "BF16" || type == "I16") return 2;
  return type == "I8" || type == "U8" || type == "BOOL" ? 1 : 0;
}

int64_t BytesOf(const proto::Tensor& tensor) {
  if (tensor.role() == proto::Tensor::COUNTER) return sizeof(int64_t);
  return Elements(
      {Elements(tensor.shape()), BytesPerElement(tensor.type().empty() ? "F32" : tensor.type())});
}

absl::StatusOr<Layout> Layout::Pack(proto::Layout tensors) {
  if (tensors.tensors().empty() && tensors.embeddings().empty()) {
    return InputError("the model has nothing to train; add a linear or conv layer");
  }
  std::set<std::string_view> names;
  int64_t offset = 0;
  int part = 0;
  for (proto::Tensor& tensor : *tensors.mutable_tensors()) {
    tensor.set_offset(offset);
    RETURN_IF_ERROR(CheckTensor(tensor));
    if (tensor.part() != part) {
      if (tensor.part() != ++part || offset == 0)
        return InputError("tensor '", tensor.name(), "' is out of its part");
      names.clear();
    }
    if (!names.insert(tensor.name()).second) {
      return InputError("two tensors are named '", tensor.name(), "'");
    }
    offset += RoundUp(SizeOf(tensor), kAlignment);
  }
  if (part > 0 && !tensors.embeddings().empty())
    return InputError("a sweep cannot have embedding tables");
  RETURN_IF_ERROR(CheckEmbeddings(tensors, {names.begin(), names.end()}));
  return Layout(std::move(tensors));
}

absl::StatusOr<Layout> Layout::Parse(proto::Layout layout) {
  const std::string claimed = layout.SerializeAsString();
  ASSIGN_OR_RETURN(Layout packed, Pack(std::move(layout)));
  if (packed.proto().SerializeAsString() != claimed) {
    return InputError("the layout's offsets do not follow from its shapes");
  }
  return packed;
}

Layout::Layout(proto::Layout layout) : proto_(std::move(layout)) {
  int first = 0;
  for (int end = 1; end <= num_tensors(); ++end) {
    if (end == num_tensors() || tensor(end).part() != tensor(first).part()) {
      CutPart(first, end);
      first = end;
    }
  }
  if (chunks_.empty()) {
    parts_.push_back({.chunks = {0, 1}});
    chunks_.push_back({.range = {0, kAlignment}, .part = 0, .frozen = false});
  }
  for (const proto::EmbeddingTable& table : proto_.embeddings()) AddEmbeddingTable(table);
}

void Layout::AddEmbeddingTable(const proto::EmbeddingTable& message) {
  const auto index = static_cast<int>(embeddings_.size());
  const EmbeddingTable& table = embeddings_.emplace_back(message, index);
  for (Key key = 0; key < message.rows(); key = first_rows_.back().keys.hi) {
    const Range keys{key, std::min({key + kMaxChunk / table.features(), message.rows(),
                                    table.KeysOf(table.BucketOf(key)).second + 1})};
    const int64_t start = first_size();
    first_rows_.push_back({index, keys, {start, start + keys.size() * table.features()}});
  }
}

void Layout::CutPart(int first_tensor, int end_tensor) {
  const std::vector<int64_t> bounds = BoundsOfChunks(*this, first_tensor, end_tensor);
  const int64_t count = std::ssize(bounds) - 1;
  parts_.push_back({{first_tensor, end_tensor}, {num_chunks(), num_chunks() + count}});
  int next = first_tensor;
  for (int64_t i = 0; i < count; ++i) {
    Chunk chunk{.range = {bounds[i], bounds[i + 1]}, .part = tensor(first_tensor).part()};
    for (; next < end_tensor && RangeOf(next).lo < chunk.range.hi; ++next) {
      const Range whole = RangeOf(next);
      chunk.segments.push_back({next,
                                {std::max(whole.lo, chunk.range.lo) - chunk.range.lo,
                                 std::min(whole.hi, chunk.range.hi) - chunk.range.lo}});
      chunk.frozen = chunk.frozen && tensor(next).frozen();
      if (whole.hi > chunk.range.hi) break;
    }
    chunks_.push_back(std::move(chunk));
  }
}

int64_t Layout::Parameters() const {
  int64_t count = 0;
  for (const proto::Tensor& tensor : proto_.tensors()) {
    if (tensor.role() == proto::Tensor::PARAMETER) count += Elements(tensor.shape());
  }
  return count;
}

int64_t Layout::FrozenParameters() const {
  int64_t count = 0;
  for (const proto::Tensor& tensor : proto_.tensors()) {
    if (tensor.role() == proto::Tensor::PARAMETER && tensor.frozen())
      count += Elements(tensor.shape());
  }
  return count;
}

Range Layout::RangeOf(int tensor) const {
  const proto::Tensor& found = proto_.tensors(tensor);
  return {found.offset(), found.offset() + SizeOf(found)};
}

bool Layout::Fits(ChunkId id, size_t bytes) const {
  return Range{0, num_chunks()}.Contains(id.value()) &&
         chunk(id).range.size() * sizeof(float) == bytes;
}

bool Layout::FitsFirst(ChunkId id, size_t bytes) const {
  return Range{0, num_first_chunks()}.Contains(id.value()) &&
         FirstRangeOf(id).size() * sizeof(float) == bytes;
}

Layout Layout::PartAlone(int part) const {
  if (num_parts() == 1) return *this;
  const auto [first, end] = parts_[part].tensors;
  proto::Layout alone;
  for (auto index = static_cast<int>(first); index < end; ++index) {
    proto::Tensor& copy = *alone.add_tensors() = tensor(index);
    copy.clear_part();
    copy.set_offset(copy.offset() - tensor(static_cast<int>(first)).offset());
  }
  return Layout(std::move(alone));
}

int Layout::OwnerOf(ChunkId id, int servers) const {
  if (id.value() >= num_chunks()) {
    const EmbeddingTable& table = embeddings_[first_rows(id).table];
    return table.OwnerOf(table.BucketOf(first_rows(id).keys.lo), servers);
  }
  return static_cast<int>((id.value() - parts_[chunk(id).part].chunks.lo) % servers);
}

int Layout::Owners(int servers) const {
  if (has_embeddings()) return servers;
  int64_t most = 0;
  for (const Part& part : parts_) most = std::max(most, part.chunks.size());
  return static_cast<int>(std::min<int64_t>(servers, most));
}

std::vector<ChunkId> Layout::ChunksOf(int shard, int servers) const {
  std::vector<ChunkId> owned;
  for (const Part& part : parts_) {
    for (int64_t id = part.chunks.lo + shard; id < part.chunks.hi; id += servers)
      owned.emplace_back(id);
  }
  return owned;
}

int64_t Layout::SizeOfChunks(absl::Span<const ChunkId> ids) const {
  int64_t size = 0;
  for (const ChunkId id : ids) size += chunk(id).range.size();
  return size;
}

}  // namespace tally
