#include <cstring>
#include <mutex>
#include <string>
#include <variant>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "tests/gpu/stand_in/libraries.h"
#include "tests/gpu/stand_in/rack.h"
#include "tests/gpu/stand_in/stand_in.h"

struct CUevent_st {  // NOLINT(readability-identifier-naming): what cudaEvent_t points to.
  int gpu;
  tally::cuda::stand_in::Point point;
};

namespace tally::cuda::stand_in {
namespace {

std::mutex events_mutex;  // Threads may share an event.

Point PointOf(cudaEvent_t event) {
  const std::scoped_lock lock(events_mutex);
  return event->point;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the stand-in";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  if (gpu < 0 || gpu >= kGpus) return cudaErrorInvalidDevice;
  *properties = {};
  absl::SNPrintF(properties->name, sizeof properties->name, "stand-in");
  properties->major = 9;
  properties->multiProcessorCount = 2;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= kGpus) return cudaErrorInvalidDevice;
  Rack::Current() = gpu;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = TheRack().FreeBytes(Rack::Current());
  *total = kMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = TheRack().Allocate(Rack::Current(), bytes);
  return *memory == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  *memory = TheRack().Allocate(Rack::kHost, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  CHECK_NE(TheRack().OwnerOf(memory, 1), Rack::kHost);
  TheRack().Free(memory);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  CHECK_EQ(TheRack().OwnerOf(memory, 1), Rack::kHost);
  TheRack().Free(memory);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  CHECK(flags == cudaStreamNonBlocking) << "the stream would wait for the default one";
  *stream = TheRack().NewStream();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  TheRack().Reach(TheRack().EndOf(stream));
  return cudaSuccess;
}

// Work that is queued still runs.
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  TheRack().QueueWait(stream, PointOf(event));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = TheRack().Make(CUevent_st{.gpu = Rack::Current()});
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  CHECK_EQ(event->gpu, stream->gpu) << "the event is another GPU's";
  const Point point = TheRack().EndOf(stream);
  const std::scoped_lock lock(events_mutex);
  event->point = point;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  TheRack().Reach(PointOf(event));
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  CHECK_EQ(kind, cudaMemcpyDefault) << "only this kind is played";
  for (const int owner : {TheRack().OwnerOf(to, bytes), TheRack().OwnerOf(from, bytes)}) {
    CHECK(owner == Rack::kHost || owner == stream->gpu) << "the memory is another GPU's";
  }
  const bool uploads = TheRack().OwnerOf(from, bytes) == Rack::kHost;
  const std::string before(static_cast<const char*>(from), uploads ? bytes : 0);
  TheRack().Queue(stream, [=] {
    CHECK(std::memcmp(from, before.data(), before.size()) == 0)
        << "pinned memory changed before its copy ran";
    std::memcpy(to, from, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  TheRack().Queue(stream, [=] { std::memset(to, byte, bytes); });
  return cudaSuccess;
}

cudaError_t launch(const Kernel& kernel, int count, cudaStream_t stream) {
  if (count <= 0) return cudaErrorInvalidConfiguration;
  const auto loop = [count, backwards = stream->gpu == kBackwardsGpu](const auto& body) {
    for (int i = 0; i < count; ++i) body(backwards ? count - 1 - i : i);
  };
  TheRack().Queue(stream, [=] { std::visit(loop, kernel); });
  return cudaSuccess;
}

}  // namespace

void InstallCudart(Api& api) {
  TALLY_CUDART_FUNCTIONS(TALLY_INSTALL)
  TALLY_INSTALL(cudaMalloc)
  TALLY_INSTALL(cudaHostAlloc)
  TALLY_INSTALL(launch)
}

}  // namespace tally::cuda::stand_in
