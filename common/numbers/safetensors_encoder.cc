#include "common/numbers/safetensors_encoder.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "common/numbers/floats.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

std::string TypeOf(const proto::Tensor& tensor) {
  if (tensor.role() == proto::Tensor::COUNTER) return "I64";
  return tensor.type().empty() ? "F32" : tensor.type();
}

enum class Order : uint8_t { kRowMajor, kStored };

// Takes a tensor in one order, and returns it in the other.
Payload Reorder(const proto::Tensor& tensor, Payload bytes, Order wanted) {
  if (tensor.order().empty()) return bytes;
  Shape strides(tensor.shape_size());
  int64_t size = 1;
  for (const int dimension : std::views::reverse(tensor.order())) {
    strides[dimension] = std::exchange(size, size * tensor.shape(dimension));
  }
  std::vector<float> scratch;
  const float* from = ReadFloats(bytes, scratch);
  const Floats to = AllocateUnalignedFloats(size);
  for (int64_t row_major = 0; row_major < size; ++row_major) {
    int64_t stored = 0;
    int64_t rest = row_major;
    for (int dimension = tensor.shape_size(); dimension-- > 0; rest /= tensor.shape(dimension)) {
      stored += rest % tensor.shape(dimension) * strides[dimension];
    }
    if (wanted == Order::kRowMajor) {
      to[row_major] = from[stored];
    } else {
      to[stored] = from[row_major];
    }
  }
  return Share(to, 0, size);
}

}  // namespace

SafetensorsEncoder::SafetensorsEncoder(Layout layout)
    : layout_(std::move(layout)), tensors_(layout_.num_tensors()) {
  // The format allows no padding between tensors, so wider types go first to stay aligned.
  std::iota(tensors_.begin(), tensors_.end(), 0);
  std::ranges::stable_sort(tensors_, std::greater(),
                           [&](int i) { return BytesPerElement(TypeOf(layout_.tensor(i))); });

  nlohmann::ordered_json index = {{"__metadata__", {{"format", "pt"}}}};
  for (const int i : tensors_) {
    const proto::Tensor& tensor = layout_.tensor(i);
    index[tensor.name()] = {{"dtype", TypeOf(tensor)},
                            {"shape", Shape(tensor.shape().begin(), tensor.shape().end())},
                            {"data_offsets", {file_bytes_, file_bytes_ + BytesOf(tensor)}}};
    file_bytes_ += BytesOf(tensor);
  }
  header_ = index.dump();
  header_.resize(RoundUp(std::ssize(header_), sizeof(uint64_t)), ' ');
  const uint64_t length = header_.size();
  header_.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  file_bytes_ += std::ssize(header_);
  CutIntoPieces();
}

void SafetensorsEncoder::CutIntoPieces() {
  std::vector<std::vector<std::pair<ChunkId, Range>>> places(layout_.num_tensors());
  for (const ChunkId id : layout_.AllChunks()) {
    const Layout::Chunk& chunk = layout_.chunk(id);
    for (const auto& [index, range] : chunk.segments) {
      const proto::Tensor& tensor = layout_.tensor(index);
      const int64_t end = FloatBytes(tensor.offset() - chunk.range.lo) + BytesOf(tensor);
      places[index].emplace_back(id,
                                 Range{FloatBytes(range.lo), std::min(FloatBytes(range.hi), end)});
    }
  }
  pieces_.emplace_back();
  for (const int index : tensors_) {
    for (const auto& [id, bytes] : places[index]) {
      const std::vector<ChunkId>& held = pieces_.back().chunks;
      const bool may_cut = layout_.tensor(index).order().empty() || id == places[index][0].first;
      // A whole tensor may have made a chunk as long as many.
      const bool is_full = std::ssize(held) >= kChunksPerPiece ||
                           layout_.SizeOfChunks(held) + layout_.chunk(id).range.size() >
                               kChunksPerPiece * Layout::kMaxChunk;
      if (may_cut && is_full && !held.empty() && std::ranges::count(held, id) == 0)
        pieces_.emplace_back();
      Piece& piece = pieces_.back();
      const size_t place = std::ranges::find(piece.chunks, id) - piece.chunks.begin();
      if (place == piece.chunks.size()) piece.chunks.push_back(id);
      piece.excerpts.push_back({index, place, bytes});
    }
  }
}

Payload SafetensorsEncoder::Encode(int piece, absl::Span<const Payload> chunks) const {
  Payload encoded(piece == 0 ? header_ : "");
  const std::vector<Excerpt>& excerpts = pieces_[piece].excerpts;
  Payload tensor;
  for (size_t i = 0; i < excerpts.size(); ++i) {
    const auto& [index, chunk, bytes] = excerpts[i];
    tensor.Append(chunks[chunk].Subcord(bytes.lo, bytes.size()));
    if (i + 1 < excerpts.size() && excerpts[i + 1].tensor == index) continue;
    encoded.Append(Reorder(layout_.tensor(index), std::exchange(tensor, {}), Order::kRowMajor));
  }
  return encoded;
}

absl::StatusOr<std::vector<Payload>> SafetensorsEncoder::Decode(Payload file) const {
  if (std::cmp_not_equal(file.size(), file_bytes_) || !file.StartsWith(header_))
    return absl::DataLossError("the model's file does not have the job's tensors");
  file.RemovePrefix(header_.size());
  std::vector<Payload> tensors(layout_.num_tensors());
  for (const int index : tensors_) {
    const proto::Tensor& tensor = layout_.tensor(index);
    tensors[index] = Reorder(tensor, file.Subcord(0, BytesOf(tensor)), Order::kStored);
    file.RemovePrefix(BytesOf(tensor));
  }

  Payload flat;
  for (const Payload& tensor : tensors) {
    flat.Append(tensor);
    const auto size = static_cast<int64_t>(flat.size());
    flat.Append(std::string(RoundUp(size, FloatBytes(Layout::kAlignment)) - size, '\0'));
  }
  std::vector<Payload> chunks;
  for (const ChunkId id : layout_.AllChunks()) {
    const Range range = layout_.chunk(id).range;
    chunks.push_back(flat.Subcord(FloatBytes(range.lo), FloatBytes(range.size())));
  }
  return chunks;
}

}  // namespace tally
