#include "tests/gpu/stand_in/rack.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "common/base/range.h"

namespace tally::cuda::stand_in {
namespace {

constexpr std::byte kPoison{0xff};
constexpr int64_t kAlignment = 256;

size_t PageSize() { return sysconf(_SC_PAGESIZE); }

}  // namespace

Rack& TheRack() {
  static absl::NoDestructor<Rack> rack;
  return *rack;
}

void Poison(void* memory, size_t bytes) {
  std::fill_n(static_cast<std::byte*>(memory), bytes, kPoison);
}

int& Rack::Current() {
  thread_local int current = 0;
  return current;
}

bool& Rack::Capturing() {
  thread_local bool capturing = false;
  return capturing;
}

void Rack::Count(int64_t Counts::* what, int64_t more) {
  const std::scoped_lock lock(counts_mutex_);
  counts_.*what += more;
}

Counts Rack::counts() {
  const std::scoped_lock lock(counts_mutex_);
  return counts_;
}

void* Rack::Allocate(int owner, size_t bytes) {
  CHECK(!Capturing()) << "an allocation during a capture";
  CHECK_GT(bytes, 0U);
  if (owner != kHost && bytes > FreeBytes(owner)) return nullptr;
  const size_t page_bytes = RoundUp(bytes, PageSize());
  void* mapped = mmap(nullptr, page_bytes + PageSize(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mapped != MAP_FAILED);
  auto* pages = static_cast<std::byte*>(mapped);
  Poison(pages, page_bytes);
  mprotect(pages + page_bytes, PageSize(), PROT_NONE);
  if (owner != kHost) mprotect(pages, page_bytes, PROT_NONE);

  std::byte* memory = pages + page_bytes - RoundUp(bytes, kAlignment);
  const std::scoped_lock lock(mutex_);
  allocations_[memory] = {owner, bytes, pages, page_bytes};
  Count(&Counts::things_made, 1);
  return memory;
}

void Rack::Free(void* memory) {
  CHECK(!Capturing()) << "memory is freed during a capture";
  const std::scoped_lock lock(mutex_);
  const auto found = allocations_.find(static_cast<std::byte*>(memory));
  CHECK(found != allocations_.end()) << "this memory is not CUDA's, or is free already";
  const auto [owner, bytes, pages, page_bytes] = found->second;
  for (CUstream_st& stream : streams_) {
    if (owner == kHost || owner == stream.gpu) {
      RunTo({&stream, stream.done + std::ssize(stream.queue)});
    }
  }
  Expose(kHost);
  mprotect(pages, page_bytes, PROT_READ);
  const auto is_untouched = [](const std::byte* from, const std::byte* to) {
    return std::all_of(from, to, [](std::byte b) { return b == kPoison; });
  };
  CHECK(is_untouched(pages, found->first)) << "something wrote before the start of an allocation";
  CHECK(is_untouched(found->first + bytes, pages + page_bytes))
      << "something wrote past the end of an allocation";
  munmap(pages, page_bytes + PageSize());
  allocations_.erase(found);
}

size_t Rack::FreeBytes(int gpu) {
  const std::scoped_lock lock(mutex_);
  size_t used = 0;
  for (const auto& [memory, allocation] : allocations_) {
    if (allocation.owner == gpu) used += allocation.bytes;
  }
  return MemoryBytes() - std::min(used, MemoryBytes());
}

int Rack::OwnerOf(const void* memory, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto* start = static_cast<const std::byte*>(memory);
  auto found = allocations_.upper_bound(start);
  const bool any_before = found != allocations_.begin();
  if (any_before) --found;
  CHECK(any_before && start + bytes <= found->first + found->second.bytes)
      << "this memory is neither a GPU's nor pinned, or is too short";
  return found->second.owner;
}

cudaStream_t Rack::NewStream() {
  const std::scoped_lock lock(mutex_);
  Count(&Counts::things_made, 1);
  return &streams_.emplace_back(CUstream_st{.gpu = Current()});
}

void Rack::Submit(cudaStream_t stream, Node node) {
  CHECK(stream != nullptr) << "the default stream is not to be used";
  CHECK_EQ(stream->gpu, Current()) << "the stream's GPU is not current";
  if (stream->captured) return stream->captured->push_back(std::move(node));
  Count(&Counts::launches, node.is_launch ? 1 : 0);
  node.issue(stream);
}

void Rack::Launch(cudaStream_t stream, std::function<void()> run) {
  Submit(stream, {true, [this, run = std::move(run)](cudaStream_t on) { Queue(on, run); }});
}

void Rack::Queue(cudaStream_t stream, std::function<void()> run) {
  Push(stream, {.run = std::move(run)});
}

void Rack::QueueWait(cudaStream_t stream, Point point) { Push(stream, {.after = point}); }

void Rack::Push(cudaStream_t stream, Work work) {
  CHECK(!stream->captured) << "a graph cannot hold this";
  CHECK_EQ(stream->gpu, Current()) << "the stream's GPU is not current";
  const std::scoped_lock lock(mutex_);
  stream->queue.push_back(std::move(work));
}

Point Rack::EndOf(cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  return {stream, stream->done + std::ssize(stream->queue)};
}

void Rack::Reach(Point point) {
  CHECK(!Capturing()) << "a wait during a capture";
  const std::scoped_lock lock(mutex_);
  RunTo(point);
  Expose(kHost);
}

void Rack::RunTo(Point point) {
  cudaStream_t stream = point.stream;
  if (stream == nullptr) return;
  // In one order alone, a stream's early work would always come before all that it waits for later.
  for (int64_t at = point.count - 1; stream->gpu == kBackwardsGpu && at >= stream->done; --at) {
    RunTo(stream->queue[at - stream->done].after);
  }
  while (stream->done < point.count) {
    const Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    RunTo(work.after);
    if (work.run) {
      Expose(stream->gpu);
      work.run();
    }
    ++stream->done;
  }
}

void Rack::Expose(int gpu) {
  const int hidden = std::exchange(exposed_, gpu);
  if (hidden == gpu) return;
  for (const auto& [memory, allocation] : allocations_) {
    if (allocation.owner != kHost && (allocation.owner == gpu || allocation.owner == hidden)) {
      mprotect(allocation.pages, allocation.page_bytes,
               allocation.owner == gpu ? PROT_READ | PROT_WRITE : PROT_NONE);
    }
  }
}

}  // namespace tally::cuda::stand_in
