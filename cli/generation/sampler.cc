#include "cli/generation/sampler.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/numbers/portable_math.h"
#include "common/numbers/random.h"

namespace tally {

int64_t Sampler::Choose(absl::Span<const float> logits, int64_t number) const {
  const float* largest = std::ranges::max_element(logits);
  if (temperature == 0) return largest - logits.begin();
  std::vector<int64_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  if (top_k > 0 && top_k < std::ssize(tokens)) {
    std::ranges::partial_sort(tokens, tokens.begin() + top_k, {},
                              [&](int64_t token) { return std::pair(-logits[token], token); });
    tokens.resize(top_k);
  }
  std::vector<double> sums;
  sums.reserve(tokens.size());
  double total = 0;
  for (const int64_t token : tokens)
    sums.push_back(total += portable::Exp((logits[token] - *largest) / temperature));
  const uint64_t bits = Random(seed, Random::Purpose::kGenerate, {}).Bits(number);
  const double drawn = static_cast<double>(bits >> 11) * 0x1p-53 * total;
  return tokens[std::upper_bound(sums.begin(), sums.end() - 1, drawn) - sums.begin()];
}

}  // namespace tally
