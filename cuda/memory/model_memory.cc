#include "cuda/memory/model_memory.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"

namespace tally::cuda {
namespace {

const Gradient& GradientOf(const Buffer& buffer) {
  return *static_cast<const DeviceBuffer&>(buffer).gradient;
}

}  // namespace

ModelMemory::ModelMemory(const Graph& graph, const CompileOptions& options,
                         std::shared_ptr<GpuGroup> group, std::vector<int> ranks,
                         std::vector<Range> bands)
    : layout_(graph.layout),
      rounds_sums_(options.rounds_sums),
      batch_shape_(DeviceBatch::Shape::Of(graph, options.LargestBatch())),
      group_(std::move(group)),
      ranks_(std::move(ranks)),
      bands_(std::move(bands)) {
  for (int rank = 0; rank < group_->size(); ++rank) per_gpu_.emplace_back(group_->gpu(rank));
  if (ranks_.size() == 1) return;
  group_->exchange().Connect();
  for (const int rank : ranks_) {
    per_gpu_[rank].inbox = std::make_unique<DeviceArray>(group_, std::vector{rank}, layout_.size());
  }
}

absl::StatusOr<std::unique_ptr<Buffer>> ModelMemory::Acquire(int lane) {
  const int rank = ranks_[lane % ranks_.size()];
  auto buffer = std::make_unique<DeviceBuffer>();
  buffer->gradient = per_gpu_[rank].gradients.Acquire(group_, rank, layout_.size(), bands_.size());
  RETURN_IF_ERROR(group_->status());
  return buffer;
}

absl::StatusOr<std::unique_ptr<Weights>> ModelMemory::Load(std::vector<Payload> chunks) {
  RETURN_IF_ERROR(group_->status());
  auto weights = std::make_unique<DeviceWeights>();
  weights->stamp = ++stamps_;
  weights->location = group_->Find(chunks[0]);
  const bool is_lent = weights->location.array != nullptr;
  weights->rounds = is_lent && rounds_sums_;
  if (is_lent && IsWhole(chunks)) {
    weights->lent = std::move(chunks);
    return weights;
  }
  const std::shared_ptr<DeviceArray> array = versions_.Acquire(group_, ranks_, layout_.size());
  RETURN_IF_ERROR(group_->status());
  is_lent ? Gather(chunks, *array) : Upload(chunks, *array);
  RETURN_IF_ERROR(group_->status());
  weights->location = {array.get(), 0};
  weights->own = DeviceArray::Handle(array);
  return weights;
}

bool ModelMemory::IsWhole(absl::Span<const Payload> chunks) const {
  const Location first = group_->Find(chunks[0]);
  return std::ranges::all_of(layout_.AllChunks(), [&](ChunkId id) {
    const Location own = group_->Find(chunks[id.value()]);
    return own.array == first.array && own.offset == first.offset + layout_.chunk(id).range.lo;
  });
}

// A shard keeps frozen chunks apart from its versions. Each GPU has all of both.
void ModelMemory::Gather(absl::Span<const Payload> chunks, const DeviceArray& to) {
  Transfers runs;
  for (const ChunkId id : layout_.AllChunks()) {
    const Location from = group_->Find(chunks[id.value()]);
    const Range range = layout_.chunk(id).range;
    for (const int rank : ranks_)
      runs.Add({rank, from.on(rank), rank, to.on(rank) + range.lo, range.size()});
  }
  for (const Transfers::Transfer& run : runs.all())
    group_->copies(run.sender).Copy(run.from, run.to, run.count);
  for (const int rank : ranks_) group_->copies(rank).Synchronize();
}

void ModelMemory::Upload(absl::Span<const Payload> chunks, const DeviceArray& to) {
  const int first = ranks_[0];
  const std::shared_ptr<Pinned> staging = Take(uploads_, layout_.size());
  if (!group_->status().ok()) return;
  for (const ChunkId id : layout_.AllChunks()) {
    const Range range = layout_.chunk(id).range;
    float* staged = staging->floats.get() + range.lo;
    CopyFloats(chunks[id.value()], staged);
    group_->copies(first).Copy(staged, to.on(first) + range.lo, range.size());
  }
  group_->copies(first).Synchronize();
  if (ranks_.size() == 1) return;

  Transfers transfers;
  for (const int rank : ranks_) {
    if (rank != first) transfers.Add({first, to.on(first), rank, to.on(rank), to.size()});
  }
  absl::ReleasableMutexLock lock(group_->mutex());
  group_->exchange().Send(transfers);
  lock.Release();
  for (const int rank : ranks_) group_->exchange().stream(rank).Synchronize();
}

absl::Status ModelMemory::Add(Buffer& left, const Buffer& right) {
  Gradient& sum = *static_cast<DeviceBuffer&>(left).gradient;
  const Gradient& addend = GradientOf(right);
  // A backward pass finishes the last band first.
  for (size_t band = bands_.size(); band-- > 0;) {
    if (sum.home() != addend.home()) {
      AddAcrossGpus(sum, addend, band);
      continue;
    }
    const auto [lo, hi] = bands_[band];
    sum.stream.Wait(sum.last_uses()[band]);
    sum.stream.Wait(addend.last_uses()[band]);
    sum.stream.Launch(
        SumNodes{hi - lo, sum.data() + lo, addend.data() + lo, rounds_sums_, sum.data() + lo});
    sum.stream.Record(sum.last_uses()[band]);
    sum.stream.Record(addend.last_uses()[band]);
  }
  return group_->status();
}

void ModelMemory::AddAcrossGpus(const Gradient& left, const Gradient& right, size_t band) {
  const absl::MutexLock lock(group_->mutex());
  Stream& here = group_->exchange().stream(left.home());
  Stream& there = group_->exchange().stream(right.home());
  const auto [lo, hi] = bands_[band];
  float* inbox = per_gpu_[left.home()].inbox->on(left.home());

  there.Wait(right.last_uses()[band]);
  Transfers transfers;
  transfers.Add({right.home(), right.data() + lo, left.home(), inbox, hi - lo});
  group_->exchange().Send(transfers);
  there.Record(right.last_uses()[band]);

  here.Wait(left.last_uses()[band]);
  here.Launch(SumNodes{hi - lo, left.data() + lo, inbox, rounds_sums_, left.data() + lo});
  here.Record(left.last_uses()[band]);
}

absl::StatusOr<Payload> ModelMemory::Read(const Buffer& buffer, ChunkId chunk) {
  ASSIGN_OR_RETURN(Floats floats, Download(static_cast<const DeviceBuffer&>(buffer)));
  const Range range = layout_.chunk(chunk).range;
  for (size_t band = 0; band < bands_.size(); ++band) {
    if (!bands_[band].Within(range).empty()) GradientOf(buffer).last_uses()[band].Synchronize();
  }
  RETURN_IF_ERROR(group_->status());
  return Share(std::move(floats), range.lo, range.size());
}

// Queues the copy of the whole buffer, unless that has been done.
absl::StatusOr<Floats> ModelMemory::Download(const DeviceBuffer& buffer) {
  const absl::MutexLock lock(group_->mutex());
  if (buffer.download != nullptr) return buffer.download;
  const Gradient& gradient = *buffer.gradient;
  PerGpu& per_gpu = per_gpu_[gradient.home()];
  const std::shared_ptr<Pinned> pinned =
      per_gpu.pinned.Acquire(per_gpu.downloads.gpu(), layout_.size());
  RETURN_IF_ERROR(group_->status());
  buffer.download = Floats(pinned, pinned->floats.get());

  for (size_t band = bands_.size(); band-- > 0;) {
    const auto [lo, hi] = bands_[band];
    per_gpu.downloads.Wait(gradient.last_uses()[band]);
    per_gpu.downloads.Copy(gradient.data() + lo, &buffer.download[lo], hi - lo);
    per_gpu.downloads.Record(gradient.last_uses()[band]);
  }
  return buffer.download;
}

absl::StatusOr<Payload> ModelMemory::Lend(const Buffer& buffer, ChunkId chunk) {
  const Range range = layout_.chunk(chunk).range;
  return Share(DeviceArray::Handle(static_cast<const DeviceBuffer&>(buffer).gradient), range.lo,
               range.size());
}

absl::Status ModelMemory::Stage(Batch& batch) {
  batch.staged.reset();
  const std::shared_ptr<DeviceBatch> staged = Take(batches_, batch_shape_);
  staged->Fill(batch);
  // With several GPUs, it is not known yet which will take it.
  if (ranks_.size() == 1) staged->Upload(*staged);
  batch.staged = staged;
  return group_->status();
}

}  // namespace tally::cuda
