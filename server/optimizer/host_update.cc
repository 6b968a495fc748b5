#include "server/optimizer/host_update.h"

#include <algorithm>
#include <array>
#include <numeric>

// Highway compiles this file once for each instruction set.
// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/optimizer/host_update.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::HWY_NAMESPACE {

struct SweepAll {
  RootFloats sum;
  int64_t size;

  template <typename Step>
  HWY_NOINLINE bool operator()(const Step step) const {
    const auto [left, right] = sum;
    const int64_t end = size;
    int failures = 0;
    if (right == nullptr) {
#pragma GCC ivdep
      for (int64_t i = 0; i < end; ++i) failures += step(i, left[i]) ? 0 : 1;
    } else {
#pragma GCC ivdep
      for (int64_t i = 0; i < end; ++i) failures += step(i, left[i] + right[i]) ? 0 : 1;
    }
    return failures == 0;
  }
};

bool RunRule(const SegmentUpdate& update) { return update.Run(SweepAll{update.sum, update.size}); }

void FollowAll(const SegmentUpdate& shared) {
  const SegmentUpdate update = shared;  // No store can alias a copy.
#pragma GCC ivdep
  for (int64_t i = 0; i < update.size; ++i) update.Follow(i);
}

}  // namespace tally::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally {

HWY_EXPORT(RunRule);
HWY_EXPORT(FollowAll);

bool RunOnHost(const SegmentUpdate& update) {
  if (update.kind == SegmentUpdate::Kind::kKeep) {
    std::copy_n(update.weights, update.size, update.new_weights);
  } else if (update.kind == SegmentUpdate::Kind::kIncrement) {
    update.Increment();
  }
  return HWY_DYNAMIC_DISPATCH(RunRule)(update);
}

void FollowOnHost(const SegmentUpdate& update) { HWY_DYNAMIC_DISPATCH(FollowAll)(update); }

double SumOfSquares(RootFloats sum, int64_t size) {
  std::array<double, kSquareParts> parts{};
  const auto add = [&](int64_t i, double& part) {
    const double value = sum[i];
    part += value * value;
  };
  int64_t i = 0;
  while (size - i >= kSquareParts) {
    for (double& part : parts) add(i++, part);
  }
  while (i < size) add(i++, parts[0]);
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

}  // namespace tally
#endif
