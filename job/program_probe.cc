#include "job/program_probe.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "common/numbers/random.h"

namespace tally {
namespace {

using Values = google::protobuf::RepeatedField<double>;

// A sketch is blocks of this many sums. Each element goes into one of them, with a random sign.
constexpr int kBlock = 32;

// Relative to a value, or to the length of a block.
struct Tolerances {
  double data, weights, loss, gradient;
};
// Libraries may choose other kernels on one processor, too.
constexpr Tolerances kSameProcessor = {1e-7, 1e-5, 1e-5, 1e-4};
// One ReLU that rounding flips moves a gradient by percents, and bf16 flips many.
constexpr Tolerances kOtherProcessor = {1e-3, 1e-3, 1e-2, 0.2};

const Tolerances& TolerancesFor(const proto::Probe& probe, const proto::Probe& other) {
  return probe.processor() == other.processor() ? kSameProcessor : kOtherProcessor;
}

bool Close(double a, double b, double tolerance) {
  return std::abs(a - b) <= tolerance * std::max(std::abs(a), std::abs(b));
}

// In all blocks that both have.
bool Close(const Values& a, const Values& b, double tolerance) {
  for (int start = 0; start + kBlock <= std::min(a.size(), b.size()); start += kBlock) {
    double distance = 0;
    double length = 0;
    for (int i = start; i < start + kBlock; ++i) {
      distance = std::hypot(distance, a[i] - b[i]);
      length = std::hypot(length, a[i]);
    }
    if (distance > tolerance * length) return false;
  }
  return true;
}

bool SameSettings(const proto::Probe& probe, const proto::Probe& other) {
  return probe.settings_size() == other.settings_size() &&
         std::ranges::all_of(probe.settings(), [&](const auto& setting) {
           const auto found = other.settings().find(setting.first);
           return found != other.settings().end() &&
                  Close(setting.second, found->second, kSameProcessor.data);
         });
}

void AddToBlock(const float* floats, Range range, double* sums) {
  static constexpr Random kRandom(0, Random::Purpose::kProbe, {});
  for (int64_t i = range.lo; i < range.hi; ++i) {
    if (!std::isfinite(floats[i])) continue;
    const uint64_t bits = kRandom.Bits(i);
    sums[bits % kBlock] += (1 - 2 * static_cast<double>(bits >> 63)) * floats[i];
  }
}

}  // namespace

std::vector<double> SketchFirstWeights(const Layout& layout, const float* floats) {
  std::vector<double> sums = Sketch(layout, floats);
  AddToBlock(floats, {layout.size(), layout.first_size()}, sums.data());
  return sums;
}

std::vector<double> Sketch(const Layout& layout, const float* floats) {
  std::vector<double> sums(2 * kBlock);
  for (int index = 0; index < layout.num_tensors(); ++index) {
    const proto::Tensor& tensor = layout.tensor(index);
    if (!tensor.type().empty() || tensor.role() == proto::Tensor::COUNTER) continue;
    const int block = tensor.role() == proto::Tensor::PARAMETER ? 0 : kBlock;
    AddToBlock(floats, layout.RangeOf(index), &sums[block]);
  }
  return sums;
}

bool DrawAlike(const proto::Probe& probe, const proto::Probe& other) {
  return probe.processor() == other.processor() || (!probe.on_gpu() && !other.on_gpu());
}

bool StartAlike(const proto::Probe& probe, const proto::Probe& other) {
  return !DrawAlike(probe, other) ||
         Close(probe.weights(), other.weights(), TolerancesFor(probe, other).weights);
}

std::optional<std::string> ProbeDifference(const proto::Probe& probe, const proto::Probe& other) {
  const Tolerances& tolerances = TolerancesFor(probe, other);
  if (!Close(probe.data(), other.data(), tolerances.data)) return "other data: its examples differ";
  if (!probe.has_loss() || !other.has_loss()) return std::nullopt;
  if (!SameSettings(probe, other)) return "a loop that gives the optimizer other settings";
  if (!DrawAlike(probe, other) || !StartAlike(probe, other)) return std::nullopt;
  if (!Close(probe.loss(), other.loss(), tolerances.loss)) {
    return absl::StrFormat("another model or loss: its first slice's loss is %.6g, not %.6g",
                           probe.loss(), other.loss());
  }
  if (!Close(probe.gradient(), other.gradient(), tolerances.gradient))
    return "another model or loss: its first slice gives another gradient, or other buffers";
  return std::nullopt;
}

}  // namespace tally
