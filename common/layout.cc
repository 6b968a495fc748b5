#include "common/layout.h"

#include <algorithm>
#include <limits>
#include <set>
#include <string_view>
#include <utility>

#include "common/errors.h"

namespace tally {
namespace {

// A small model still gets a few chunks, so that several servers and cores can share it, but none
// so short that its message costs more than its data.
constexpr int64_t kFewChunks = 4;
constexpr int64_t kShortChunk = 256;

int64_t SizeOf(const proto::Tensor& tensor) {
  return tensor.role() == proto::Tensor::COUNTER ? 2 : Elements(tensor.shape());
}

absl::Status CheckTensor(const proto::Tensor& tensor) {
  if (!proto::Tensor::Role_IsValid(tensor.role()) ||
      std::ranges::any_of(tensor.shape(), [](int64_t extent) { return extent < 1; }) ||
      (tensor.role() == proto::Tensor::COUNTER && !tensor.shape().empty())) {
    return InputError("tensor '", tensor.name(), "' has an impossible role or shape");
  }
  if (SizeOf(tensor) > Layout::kMaxSize - tensor.offset()) {
    return InputError("with tensor '", tensor.name(), "' of shape ", ShapeText(tensor.shape()),
                      " the model passes the limit of 2^36 weights; make it smaller");
  }
  return absl::OkStatus();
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

absl::StatusOr<Layout> Layout::Pack(proto::Layout tensors) {
  if (tensors.tensors().empty()) {
    return InputError("the model has nothing to train; add a linear or conv layer");
  }
  std::set<std::string_view> names;
  int64_t offset = 0;
  int part = 0;
  for (proto::Tensor& tensor : *tensors.mutable_tensors()) {
    tensor.set_offset(offset);
    RETURN_IF_ERROR(CheckTensor(tensor));
    if (!names.insert(tensor.name()).second) {
      return InputError("two tensors are named '", tensor.name(), "'");
    }
    if (tensor.part() < part) return InputError("tensor '", tensor.name(), "' is out of its part");
    part = tensor.part();
    offset += RoundUp(SizeOf(tensor), kAlignment);
  }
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
}

void Layout::CutPart(int first_tensor, int end_tensor) {
  const Range part{RangeOf(first_tensor).lo, RoundUp(RangeOf(end_tensor - 1).hi, kAlignment)};
  const int64_t blocks = part.size() / kAlignment;
  const int64_t count =
      std::max(CeilDiv(part.size(), kMaxChunk), std::min(kFewChunks, part.size() / kShortChunk));
  const auto bound = [&](int64_t i) { return part.lo + blocks * i / count * kAlignment; };

  int next = first_tensor;
  for (int64_t i = 0; i < count; ++i) {
    Chunk chunk{.range = {bound(i), bound(i + 1)}, .part = tensor(first_tensor).part()};
    for (; next < end_tensor && RangeOf(next).lo < chunk.range.hi; ++next) {
      const Range whole = RangeOf(next);
      chunk.segments.push_back({next,
                                {std::max(whole.lo, chunk.range.lo) - chunk.range.lo,
                                 std::min(whole.hi, chunk.range.hi) - chunk.range.lo}});
      if (whole.hi > chunk.range.hi) break;
    }
    chunks_.push_back(std::move(chunk));
  }
}

int64_t Layout::Parameters() const {
  int64_t count = 0;
  for (const proto::Tensor& tensor : proto_.tensors()) {
    if (tensor.role() == proto::Tensor::PARAMETER) count += SizeOf(tensor);
  }
  return count;
}

int64_t Layout::FrozenParameters() const {
  int64_t count = 0;
  for (const proto::Tensor& tensor : proto_.tensors()) {
    if (tensor.role() == proto::Tensor::PARAMETER && tensor.frozen()) count += SizeOf(tensor);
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

std::vector<ChunkId> Layout::ChunksOf(int shard, int servers) const {
  std::vector<ChunkId> owned;
  for (int64_t id = shard; id < num_chunks(); id += servers) owned.emplace_back(id);
  return owned;
}

int64_t Layout::SizeOfChunks(absl::Span<const ChunkId> ids) const {
  int64_t size = 0;
  for (const ChunkId id : ids) size += chunk(id).range.size();
  return size;
}

}  // namespace tally
