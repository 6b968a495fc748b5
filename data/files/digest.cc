#include "data/files/digest.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/base/host_limits.h"
#include "common/base/sha256.h"

namespace tally {

std::string DigestInBlocks(int64_t count, absl::FunctionRef<std::string(Range)> hash) {
  static constexpr int64_t kBlock = int64_t{1} << 20;
  const int64_t blocks = CeilDiv(count, kBlock);
  std::vector<std::string> hashes(blocks);
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t i = next++; i < blocks; i = next++)
      hashes[i] = hash({i * kBlock, std::min(count, (i + 1) * kBlock)});
  };
  std::vector<std::thread> helpers(blocks > 1 ? std::min<int64_t>(UsableCores(), blocks) - 1 : 0);
  for (std::thread& helper : helpers) helper = std::thread(work);
  work();
  for (std::thread& helper : helpers) helper.join();
  return Sha256(absl::StrJoin(hashes, ""));
}

std::string Digest(std::string_view bytes) {
  return DigestInBlocks(std::ssize(bytes),
                        [&](Range block) { return Sha256(bytes.substr(block.lo, block.size())); });
}

}  // namespace tally
