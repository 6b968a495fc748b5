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

constexpr int64_t kPieceBytes = FloatBytes(SafetensorsEncoder::kChunksPerPiece * Layout::kMaxChunk);

std::vector<int64_t> RowsByBucket(const EmbeddingTable& table, absl::Span<const int64_t> counts) {
  std::vector<int64_t> rows(counts.begin(), counts.end());
  rows.resize(EmbeddingTable::kBuckets);
  for (int bucket = 0; table.is_bounded() && bucket < EmbeddingTable::kBuckets; ++bucket) {
    const auto [first, last] = table.KeysOf(bucket);
    rows[bucket] = std::clamp<int64_t>(table.proto().rows() - first, 0, last - first + 1);
  }
  return rows;
}

}  // namespace

SafetensorsEncoder::SafetensorsEncoder(Layout layout, absl::Span<const int64_t> row_counts)
    : layout_(std::move(layout)), tensors_(layout_.num_tensors()) {
  // The format allows no padding between tensors, so wider types go first to stay aligned.
  std::iota(tensors_.begin(), tensors_.end(), 0);
  std::ranges::stable_sort(tensors_, std::greater(),
                           [&](int i) { return BytesPerElement(TypeOf(layout_.tensor(i))); });

  nlohmann::ordered_json index = {{"__metadata__", {{"format", "pt"}}}};
  const auto add = [&](const std::string& name, const std::string& type, const Shape& shape) {
    const int64_t start = file_bytes_;
    file_bytes_ += Elements(shape) * BytesPerElement(type);
    index[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {start, file_bytes_}}};
  };
  for (const int i : tensors_) {
    const proto::Tensor& tensor = layout_.tensor(i);
    add(tensor.name(), TypeOf(tensor), {tensor.shape().begin(), tensor.shape().end()});
  }
  CutIntoPieces();
  for (const bool bounded : {true, false}) {
    decoded_bytes_ = file_bytes_;
    for (int i = 0; i < std::ssize(layout_.embeddings()); ++i) {
      const EmbeddingTable& table = layout_.embeddings()[i];
      if (table.is_bounded() != bounded) continue;
      constexpr size_t kBuckets = EmbeddingTable::kBuckets;
      const std::vector<int64_t> rows = RowsByBucket(
          table, row_counts.empty() ? row_counts : row_counts.subspan(i * kBuckets, kBuckets));
      const int64_t all = std::reduce(rows.begin(), rows.end());
      if (!bounded) {
        add(table.keys_name(), "I64", {all});
        AddPages(i, /*keys=*/true, rows);
      }
      add(table.name(), "F32", {all, table.features()});
      AddPages(i, /*keys=*/false, rows);
    }
  }
  header_ = index.dump();
  header_.resize(RoundUp(std::ssize(header_), sizeof(uint64_t)), ' ');
  const uint64_t length = header_.size();
  header_.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  file_bytes_ += std::ssize(header_);
}

void SafetensorsEncoder::AddPages(int table, bool keys, absl::Span<const int64_t> rows) {
  const EmbeddingTable& embedding = layout_.embeddings()[table];
  for (int bucket = 0; bucket < EmbeddingTable::kBuckets; ++bucket) {
    if (rows[bucket] == 0) continue;
    const int64_t bytes = rows[bucket] * FloatBytes(keys ? 2 : embedding.features());
    // A bucket's keys are spread evenly over its range.
    const int64_t pages = CeilDiv(bytes, kPieceBytes);
    const auto [first, last] = embedding.KeysOf(bucket);
    const int64_t span = last - first + 1;
    const int64_t each = CeilDiv(span, pages);
    for (int64_t from = 0; from < span; from += each) {
      if (pieces_.back().pages.empty() || pieces_.back().page_bytes + bytes / pages > kPieceBytes)
        pieces_.emplace_back();
      pieces_.back().pages.push_back(
          {table, first + from, first + (std::min(from + each, span) - 1), keys});
      pieces_.back().page_bytes += bytes / pages;
    }
  }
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
  for (size_t page = 0; page < PagesOf(piece).size(); ++page) encoded.Append(chunks[page]);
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
  // The header has the sizes of tables without bounds, which the layout does not.
  const bool is_known = std::ranges::all_of(layout_.embeddings(), &EmbeddingTable::is_bounded);
  if (std::cmp_less(file.size(), decoded_bytes_) ||
      (is_known && (std::cmp_not_equal(file.size(), file_bytes_) || !file.StartsWith(header_)))) {
    return absl::DataLossError("the model's file does not have the job's tensors");
  }
  file.RemovePrefix(file.size() - decoded_bytes_);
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
  flat.Append(std::string(FloatBytes(layout_.size()) - flat.size(), '\0'));
  flat.Append(std::move(file));
  std::vector<Payload> chunks;
  for (int64_t id = 0; id < layout_.num_first_chunks(); ++id) {
    const Range range = layout_.FirstRangeOf(ChunkId(id));
    chunks.push_back(flat.Subcord(FloatBytes(range.lo), FloatBytes(range.size())));
  }
  return chunks;
}

}  // namespace tally
