#include "data/balance.h"

#include <algorithm>

#include "common/numbers/random.h"

namespace tally {

Balance::Balance(absl::Span<const int32_t> classes, uint64_t seed)
    : seed_(seed), members_(std::ranges::max(classes) + 1) {
  for (int64_t example = 0; example < std::ssize(classes); ++example)
    members_[classes[example]].push_back(example);
  std::erase_if(members_, [](const std::vector<int64_t>& members) { return members.empty(); });
}

int64_t Balance::operator()(int64_t epoch, int64_t position) const {
  const Random random(seed_, Random::Purpose::kShuffle, {epoch, position});
  const std::vector<int64_t>& members = members_[random.Bits(0) % members_.size()];
  return members[random.Bits(1) % members.size()];
}

}  // namespace tally
