#include "cpu/memory.h"

#include <algorithm>
#include <ranges>
#include <thread>

#include "common/numbers/vector_add.h"
#include "common/protocol/narrow.h"
#include "cpu/threads.h"

namespace tally::cpu {

std::vector<Range> Packings::WrittenRanges(const Layout& layout, bool with_folded) const {
  std::vector<Range> ranges;
  const auto add = [&](Range range) {
    if (!ranges.empty() && ranges.back().hi == range.lo) {
      ranges.back().hi = range.hi;
    } else {
      ranges.push_back(range);
    }
  };
  int64_t next = 0;
  for (const auto& [tensor, filters] : unordered_) {
    add({next, layout.RangeOf(tensor).lo});
    if (!with_folded && folded_.contains(tensor)) {
      next = layout.RangeOf(tensor).hi;
      continue;
    }
    next = layout.RangeOf(tensor).lo;
    for (int64_t output = 0; output < filters.groups * filters.outputs;
         ++output, next += filters.inputs * filters.taps) {
      for (const int tap : filters.live)
        add({next + tap * filters.inputs, next + (tap + 1) * filters.inputs});
    }
  }
  add({next, layout.size()});
  return ranges;
}

int Packings::Request(int tensor, std::string_view format, int64_t size) {
  const auto known = std::ranges::find_if(packings_, [&](const Packing& packing) {
    return packing.tensor == tensor && packing.format == format;
  });
  if (known != packings_.end()) return static_cast<int>(known - packings_.begin());
  packings_.push_back({tensor, std::string(format), size_});
  size_ += RoundUp(size, Layout::kAlignment);
  return count() - 1;
}

const float* HostWeights::Packed(int packing, int64_t pieces,
                                 absl::FunctionRef<void(int64_t, float*)> pack) const {
  float* packed = packed_.get() + packings_.offset(packing);
  auto& [begun, done] = progress_[packing];
  if (done == pieces) return packed;
  ParallelFor(pieces - std::min<int64_t>(begun, pieces), [&](int64_t /*call*/) {
    const int64_t piece = begun++;
    if (piece >= pieces) return;
    pack(piece, packed);
    ++done;
  });
  while (done < pieces) std::this_thread::yield();  // The others are at their last.
  return packed;
}

HostMemory::HostMemory(Layout layout, Packings packings, const CompileOptions& options,
                       std::vector<Range> bands)
    : layout_(std::move(layout)),
      packings_(std::move(packings)),
      rounds_sums_(options.rounds_sums),
      bands_(std::move(bands)),
      written_(packings_.WrittenRanges(layout_, /*with_folded=*/true)),
      gradients_(options.workspace->Pool(options.part, "gradients", layout_.size())),
      weights_(options.workspace->Pool(options.part, "weights", layout_.size())),
      packed_(options.workspace->Pool(options.part, "packed", packings_.size())) {}

absl::StatusOr<std::unique_ptr<Buffer>> HostMemory::Acquire(int /*lane*/) {
  return std::make_unique<HostBuffer>(gradients_.Acquire());
}

absl::StatusOr<std::unique_ptr<Weights>> HostMemory::Load(std::vector<Payload> chunks) {
  return std::make_unique<HostWeights>(Join(std::move(chunks)), packings_, packed_.Acquire());
}

std::unique_ptr<Weights> HostMemory::View(Floats flat) {
  return std::make_unique<HostWeights>(std::move(flat), packings_, packed_.Acquire());
}

std::shared_ptr<const float[]> HostMemory::Join(std::vector<Payload> chunks) const {
  const auto offset = [&](size_t chunk) {
    return layout_.chunk(ChunkId(static_cast<int64_t>(chunk))).range.lo;
  };

  // A lone shard in this process has already made the chunks side by side.
  const float* start = FloatsInPlace(chunks[0]);
  bool joined =
      start != nullptr && reinterpret_cast<uintptr_t>(start) % FloatBytes(Layout::kAlignment) == 0;
  for (size_t i = 1; joined && i < chunks.size(); ++i) {
    joined = FloatsInPlace(chunks[i]) == start + offset(i);
  }
  if (joined) return {start, [chunks = std::move(chunks)](const float*) {}};

  Floats flat = weights_.Acquire();
  for (size_t i = 0; i < chunks.size(); ++i) CopyFloats(chunks[i], flat.get() + offset(i));
  return flat;
}

absl::Status HostMemory::Add(Buffer& left, const Buffer& right) {
  const auto& addend = static_cast<const HostBuffer&>(right);
  const int64_t read_from = std::min(addend.in_order_from, layout_.size());
  PutInOrder(static_cast<HostBuffer&>(left), read_from);
  for (const Range range : written_) AddRange(left, right, range.Within({0, read_from}));
  AddRange(left, right, {read_from, layout_.size()});
  return absl::OkStatus();
}

void HostMemory::AddBand(Buffer& left, const Buffer& right, int band) {
  for (const Range range : written_) AddRange(left, right, range.Within(bands_[band]));
}

void HostMemory::AddRange(Buffer& left, const Buffer& right, Range range) const {
  if (range.empty()) return;
  float* sum = &static_cast<HostBuffer&>(left).floats[range.lo];
  const float* addend = &static_cast<const HostBuffer&>(right).floats[range.lo];
  (rounds_sums_ ? RoundedAdd : VectorAdd)(sum, addend, range.size(), sum);
}

void HostMemory::PutInOrder(const HostBuffer& gradient, int64_t from) const {
  const std::scoped_lock lock(gradient.ordering);
  for (const auto& [tensor, filters] : std::views::reverse(packings_.unordered())) {
    const Range range = layout_.RangeOf(tensor);
    if (range.hi <= from) break;
    if (range.lo >= gradient.in_order_from) continue;
    filters.PutInOrder(&gradient.floats[range.lo]);
    gradient.in_order_from = range.lo;
  }
}

absl::StatusOr<Payload> HostMemory::Read(const Buffer& buffer, ChunkId chunk) {
  const auto& gradient = static_cast<const HostBuffer&>(buffer);
  const Range range = layout_.chunk(chunk).range;
  PutInOrder(gradient, range.lo);
  return Share(gradient.floats, range.lo, range.size());
}

}  // namespace tally::cpu
