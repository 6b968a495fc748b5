#include "cuda/exchange.h"

namespace tally::cuda {

Exchange::Exchange(const std::vector<Gpu>& gpus) {
  std::vector<int> ordinals;
  for (const Gpu& gpu : gpus) {
    ordinals.push_back(gpu.ordinal());
    streams_.emplace_back(gpu);
  }
  std::vector<ncclComm_t> handles(gpus.size());
  gpus[0].Call(&Api::ncclCommInitAll, handles.data(), static_cast<int>(gpus.size()),
               ordinals.data());
  if (!gpus[0].status().ok()) handles.assign(gpus.size(), nullptr);  // NCCL has freed them.
  for (size_t rank = 0; rank < gpus.size(); ++rank) {
    communicators_.push_back(gpus[rank].Own(handles[rank], &Api::ncclCommDestroy));
  }
}

void Exchange::Send(int sender, const float* from, int receiver, float* to, int64_t count) {
  const Gpu& source = stream(sender).gpu();
  const Gpu& target = stream(receiver).gpu();
  source.Call(&Api::ncclGroupStart);
  source.Call(&Api::ncclSend, from, count, ncclFloat, receiver, communicators_[sender].get(),
              stream(sender).get());
  target.Call(&Api::ncclRecv, to, count, ncclFloat, sender, communicators_[receiver].get(),
              stream(receiver).get());
  target.Call(&Api::ncclGroupEnd);
}

void Exchange::Broadcast(absl::Span<float* const> arrays, int64_t count) {
  const Gpu& root = stream(0).gpu();
  root.Call(&Api::ncclGroupStart);
  for (int rank = 0; rank < std::ssize(arrays); ++rank) {
    stream(rank).gpu().Call(&Api::ncclBroadcast, arrays[rank], arrays[rank], count, ncclFloat,
                            /*root=*/0, communicators_[rank].get(), stream(rank).get());
  }
  root.Call(&Api::ncclGroupEnd);
}

}  // namespace tally::cuda
