#include "data/mixer.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "common/numbers/portable_math.h"
#include "common/numbers/random.h"
#include "job/data_rules.h"

namespace tally {
namespace {

// In a key, these stand where the other augmentations have their place in the list.
constexpr int64_t kPartnerKey = -1;
constexpr int64_t kMixKey = -2;

double LogOfUniform(Draws& draws) { return portable::Log(1 - draws.Between(0, 1)); }

double Normal(Draws& draws) {
  const double radius = std::sqrt(-2 * LogOfUniform(draws));
  return radius * portable::CosPi(draws.Between(0, 2));
}

// The logarithm of a draw from Gamma(alpha), which itself underflows for a small alpha. Marsaglia
// and Tsang's method gives Gamma(alpha + 1), and a factor of uniform^(1 / alpha) the rest.
double LogOfGamma(double alpha, Draws& draws) {
  const double scale = alpha + 2.0 / 3;
  while (true) {
    const double normal = Normal(draws);
    const double cube = portable::Pow(1 + normal / std::sqrt(9 * scale), 3);
    if (cube > 0 &&
        LogOfUniform(draws) < normal * normal / 2 + scale * (1 - cube + portable::Log(cube))) {
      return portable::Log(scale * cube) + LogOfUniform(draws) / alpha;
    }
  }
}

double Beta(double alpha, Draws& draws) {
  const double own = LogOfGamma(alpha, draws);
  return 1 / (1 + portable::Exp(LogOfGamma(alpha, draws) - own));
}

void Blend(double share, absl::Span<const float> other, absl::Span<float> own) {
  const auto kept = static_cast<float>(share);
  for (size_t i = 0; i < own.size(); ++i) own[i] = kept * own[i] + (1 - kept) * other[i];
}

void TurnLabelsIntoValues(int64_t classes, Batch& batch) {
  if (batch.labels.empty()) return;
  batch.values.assign(batch.size * classes, 0);
  for (int64_t i = 0; i < batch.size; ++i) batch.values[i * classes + batch.labels[i]] = 1;
  batch.labels.clear();
}

}  // namespace

Mixer::Mixer(const proto::Job& job, int64_t outputs)
    : seed_(DataSeed(job)),
      outputs_(outputs),
      input_(job.model().input().begin(), job.model().input().end()) {
  std::ranges::copy_if(job.data().augment(), std::back_inserter(steps_), IsMix);
}

int64_t Mixer::Partner(int64_t epoch, int64_t position, int64_t size) const {
  if (size == 1) return position;
  Draws draws(Random(seed_, Random::Purpose::kAugment, {epoch, position, kPartnerKey}));
  return (position + 1 + draws.Below(size - 1)) % size;
}

void Mixer::Mix(int64_t epoch, Range positions, Batch& partners, Batch& batch) const {
  TurnLabelsIntoValues(outputs_, partners);
  TurnLabelsIntoValues(outputs_, batch);
  for (int64_t i = 0; i < batch.size; ++i) {
    const auto row = [&](std::vector<float>& rows) {
      const int64_t width = std::ssize(rows) / batch.size;
      return absl::MakeSpan(rows).subspan(i * width, width);
    };
    const Draws draws(Random(seed_, Random::Purpose::kAugment, {epoch, positions.lo + i, kMixKey}));
    const double share = MixInputs(draws, row(partners.inputs), row(batch.inputs));
    Blend(share, row(partners.values), row(batch.values));
  }
}

double Mixer::MixInputs(Draws draws, absl::Span<const float> other, absl::Span<float> own) const {
  const proto::Augmentation& step = steps_[draws.Below(std::ssize(steps_))];
  const proto::Augmentation::Mix& mix = step.has_mixup() ? step.mixup() : step.cutmix();
  if (draws.Between(0, 1) >= mix.rate()) return 1;
  const double share = Beta(mix.alpha(), draws);
  if (step.has_cutmix()) return Paste(share, draws, other, own);
  Blend(share, other, own);
  return share;
}

// The rectangle has the image's proportions and its middle anywhere, so an edge may cut it short.
double Mixer::Paste(double share, Draws draws, absl::Span<const float> other,
                    absl::Span<float> own) const {
  const auto draw = [&](int64_t extent) {
    const auto half = static_cast<int64_t>(static_cast<double>(extent) * std::sqrt(1 - share) / 2);
    const int64_t middle = draws.Below(extent);
    return Range{std::max<int64_t>(middle - half, 0), std::min(middle + half, extent)};
  };
  const int64_t channels = input_[0];
  const int64_t height = input_[1];
  const int64_t width = input_[2];
  const Range rows = draw(height);
  const Range columns = draw(width);
  for (int64_t row = rows.lo; row < rows.hi; ++row) {
    const int64_t start = (row * width + columns.lo) * channels;
    std::copy_n(&other[start], columns.size() * channels, &own[start]);
  }
  return 1 -
         static_cast<double>(rows.size() * columns.size()) / static_cast<double>(height * width);
}

}  // namespace tally
