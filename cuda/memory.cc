#include "cuda/memory.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "common/errors.h"

namespace tally::cuda {

Replicas::Replicas(const std::vector<Gpu>& gpus, int lanes, int64_t size)
    : staging(gpus[0].AllocatePinned<float>(size)) {
  for (const Gpu& gpu : gpus) vectors.emplace_back(gpu, size);
  for (int lane = 0; lane < lanes; ++lane) read_by_lane.emplace_back(gpus[RankOf(lane, gpus)]);
}

Gradient::Gradient(const Gpu& gpu, int64_t size) : vector(gpu, size), sums(gpu) {
  sums.Zero(vector.data(), size);
  for (int64_t piece = 0; piece < vector.pieces(); ++piece) vector.Release(piece, sums);
}

DeviceMemory::DeviceMemory(Layout layout, std::vector<Gpu> gpus, int lanes, bool rounds_sums)
    : layout_(std::move(layout)),
      gpus_(std::move(gpus)),
      lanes_(lanes),
      rounds_sums_(rounds_sums),
      uploads_(gpus_[0]) {
  for (const Gpu& gpu : gpus_) stations_.emplace_back(gpu);
  if (gpus_.size() > 1) exchange_.emplace(gpus_);
}

absl::StatusOr<std::unique_ptr<Buffer>> DeviceMemory::Acquire(int lane) {
  const absl::MutexLock lock(mutex_);
  auto buffer = std::make_unique<DeviceBuffer>();
  buffer->rank = RankOf(lane, gpus_);
  buffer->gradient = stations_[buffer->rank].gradients.Acquire(gpus_[buffer->rank], layout_.size());
  RETURN_IF_ERROR(status());
  return buffer;
}

absl::StatusOr<std::unique_ptr<Weights>> DeviceMemory::Load(std::vector<Payload> chunks) {
  auto weights = std::make_unique<DeviceWeights>();
  weights->replicas = AcquireReplicas();
  Replicas& replicas = *weights->replicas;
  const FlatVector& first = replicas.vectors[0];
  // The version that was here before may not have left the staging memory yet.
  for (int64_t piece = 0; piece < first.pieces(); ++piece) first.Await(piece);
  RETURN_IF_ERROR(status());

  int64_t piece = 0;
  for (const ChunkId id : layout_.AllChunks()) {
    const Range staged = layout_.chunk(id).range;
    CopyFloats(chunks[id.value()], replicas.staging.get() + staged.lo);
    for (; piece < first.pieces() && first.RangeOf(piece).hi <= staged.hi; ++piece) {
      Distribute(replicas, piece);
    }
  }
  RETURN_IF_ERROR(status());
  return weights;
}

std::shared_ptr<Replicas> DeviceMemory::AcquireReplicas() {
  const absl::MutexLock lock(mutex_);
  std::shared_ptr<Replicas> replicas = replicas_.Acquire(gpus_, lanes_, layout_.size());
  for (const Event& read : replicas->read_by_lane) uploads_.Wait(read);
  return replicas;
}

void DeviceMemory::Distribute(Replicas& replicas, int64_t piece) {
  const absl::MutexLock lock(mutex_);
  FlatVector& first = replicas.vectors[0];
  const Range range = first.RangeOf(piece);
  uploads_.Copy(replicas.staging.get() + range.lo, first.data() + range.lo, range.size());
  first.Release(piece, uploads_);
  if (!exchange_) return;

  // Every rank waits for the upload, and so for the lanes that read the version before.
  absl::InlinedVector<float*, 8> arrays;
  for (int rank = 0; rank < std::ssize(gpus_); ++rank) {
    first.Claim(piece, exchange_->stream(rank));
    arrays.push_back(replicas.vectors[rank].data() + range.lo);
  }
  exchange_->Broadcast(arrays, range.size());
  for (int rank = 0; rank < std::ssize(gpus_); ++rank) {
    replicas.vectors[rank].Release(piece, exchange_->stream(rank));
  }
}

absl::Status DeviceMemory::Add(Buffer& left, const Buffer& right) {
  const absl::MutexLock lock(mutex_);
  const auto& sum = static_cast<const DeviceBuffer&>(left);
  const auto& addend = static_cast<const DeviceBuffer&>(right);
  // A backward pass finishes the last piece first.
  for (int64_t piece = sum.gradient->vector.pieces(); piece-- > 0;) {
    if (sum.rank == addend.rank) {
      AddOnOneGpu(*sum.gradient, addend.gradient->vector, piece);
    } else {
      AddAcrossGpus(sum, addend, piece);
    }
  }
  return status();
}

void DeviceMemory::QueueSum(Stream& stream, float* sum, const float* addend, int64_t size) const {
  rounds_sums_ ? stream.Launch(size, RoundedSum{sum, addend, sum})
               : stream.Launch(size, Sum{sum, addend, sum});
}

void DeviceMemory::AddOnOneGpu(Gradient& left, FlatVector& right, int64_t piece) {
  const Range range = right.RangeOf(piece);
  left.vector.Claim(piece, left.sums);
  right.Claim(piece, left.sums);
  QueueSum(left.sums, left.vector.data() + range.lo, right.data() + range.lo, range.size());
  left.vector.Release(piece, left.sums);
  right.Release(piece, left.sums);
}

void DeviceMemory::AddAcrossGpus(const DeviceBuffer& left, const DeviceBuffer& right,
                                 int64_t piece) {
  FlatVector& sum = left.gradient->vector;
  FlatVector& addend = right.gradient->vector;
  Stream& here = exchange_->stream(left.rank);
  Stream& there = exchange_->stream(right.rank);
  float* inbox = stations_[left.rank].inbox.get();
  const Range range = sum.RangeOf(piece);

  addend.Claim(piece, there);
  exchange_->Send(right.rank, addend.data() + range.lo, left.rank, inbox, range.size());
  addend.Release(piece, there);

  sum.Claim(piece, here);
  QueueSum(here, sum.data() + range.lo, inbox, range.size());
  sum.Release(piece, here);
}

absl::StatusOr<Payload> DeviceMemory::Read(const Buffer& buffer, ChunkId chunk) {
  const auto& source = static_cast<const DeviceBuffer&>(buffer);
  ASSIGN_OR_RETURN(Floats floats, Download(source));
  const Range range = layout_.chunk(chunk).range;
  const Range pieces = FlatVector::PiecesOf(range);
  for (int64_t piece = pieces.lo; piece < pieces.hi; ++piece) source.gradient->vector.Await(piece);
  RETURN_IF_ERROR(status());
  return Share(std::move(floats), range.lo, range.size());
}

// Queues the copy of the whole buffer, unless that has been done.
absl::StatusOr<Floats> DeviceMemory::Download(const DeviceBuffer& buffer) {
  const absl::MutexLock lock(mutex_);
  if (buffer.download != nullptr) return buffer.download;
  Station& station = stations_[buffer.rank];
  const std::shared_ptr<Pinned> pinned = station.pinned.Acquire(gpus_[buffer.rank], layout_.size());
  RETURN_IF_ERROR(status());
  buffer.download = Floats(pinned, pinned->floats.get());

  FlatVector& vector = buffer.gradient->vector;
  for (int64_t piece = vector.pieces(); piece-- > 0;) {
    const Range range = vector.RangeOf(piece);
    vector.Claim(piece, station.downloads);
    station.downloads.Copy(vector.data() + range.lo, &buffer.download[range.lo], range.size());
    vector.Release(piece, station.downloads);
  }
  return buffer.download;
}

}  // namespace tally::cuda
