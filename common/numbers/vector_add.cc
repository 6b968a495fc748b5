#include "common/numbers/vector_add.h"

// Highway compiles this file once for each instruction set.
// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/numbers/vector_add.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

void Add(const float* left, const float* right, int64_t size, float* sum) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    hn::StoreU(hn::Add(hn::LoadU(d, left + i), hn::LoadU(d, right + i)), d, sum + i);
  }
  for (; i < size; ++i) sum[i] = left[i] + right[i];
}

}  // namespace tally::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally {

HWY_EXPORT(Add);

void VectorAdd(const float* left, const float* right, int64_t size, float* sum) {
  HWY_DYNAMIC_DISPATCH(Add)(left, right, size, sum);
}

}  // namespace tally
#endif
