// What bench/network.py cannot time from Python. It prints names and figures.
//
//   yardsticks            bytes per second of a copy, a sum and Adam's pass, on one core
//   yardsticks ADDRESS    the seconds of a unary call to the server there

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#include "common/numbers/floats.h"
#include "common/numbers/vector_add.h"
#include "grpcpp/grpcpp.h"
#include "proto/service.grpc.pb.h"
#include "server/optimizer/host_update.h"

namespace tally {
namespace {

template <typename Work>
double MedianSeconds(int times, const Work& work) {
  std::vector<double> seconds;
  for (int i = 0; i < times; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds[times / 2];
}

// Far more than any cache holds, chunk by chunk as a server goes. Each array that is read or
// written counts once for each.
void Passes() {
  constexpr int64_t kChunk = 1 << 18;
  constexpr int64_t kSize = 256 * kChunk;
  std::vector<Floats> arrays;
  for (int i = 0; i < 6; ++i)
    std::fill_n(arrays.emplace_back(AllocateFloats(kSize)).get(), kSize, 1.0F);
  const auto report = [&](const char* name, int streams, const auto& pass) {
    const double seconds = MedianSeconds(7, [&] {
      for (int64_t at = 0; at < kSize; at += kChunk)
        pass([&](int array) { return &arrays[array][at]; });
    });
    std::cout << name << " " << static_cast<double>(streams * FloatBytes(kSize)) / seconds << "\n";
  };
  report("copy", 2, [](const auto& at) { std::memcpy(at(1), at(0), FloatBytes(kChunk)); });
  report("sum", 3, [](const auto& at) { VectorAdd(at(0), at(1), kChunk, at(2)); });
  report("adam", 8, [](const auto& at) {
    RunOnHost({.kind = SegmentUpdate::Kind::kAdam,
               .size = kChunk,
               .sum = {at(0), at(1)},
               .to_mean = 0.5F,
               .weights = at(2),
               .new_weights = at(3),
               .moments = {at(4), at(5)},
               .adam = {0, 1, 0.1F, 0.999F, 0.001F, 0.001F, 1, 1e-8F, {1, 0}}});
  });
}

// A server without a job has next to nothing to say.
bool Unary(const std::string& address) {
  const auto stub =
      proto::Tally::NewStub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()));
  bool answers = true;
  const double seconds = MedianSeconds(3000, [&] {
    grpc::ClientContext context;
    proto::JobStatus status;
    answers = answers && stub->Status(&context, {}, &status).ok();
  });
  std::cout << "unary " << seconds << "\n";
  return answers;
}

}  // namespace
}  // namespace tally

int main(int argc, char** argv) {
  if (argc > 1) return tally::Unary(argv[1]) ? 0 : 1;
  tally::Passes();
  return 0;
}
