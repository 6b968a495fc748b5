// The stand-in is of use only if mistakes fail on it.

#include "tests/gpu/stand_in/stand_in.h"

#include <cmath>
#include <vector>

#include "cuda/stream.h"
#include "tests/support/testing.h"

namespace tally::cuda {
namespace {

class StandIn : public ::testing::Test {
 protected:
  static constexpr int kCount = 5;

  float Fetch(Stream& stream) const {
    stream.Copy(array.get(), pinned.get(), kCount);
    stream.Synchronize();
    return *pinned;
  }

  const std::vector<Gpu> gpus = Gpu::Group(stand_in::Table(), {0, 1});
  const Owned<float*> array = gpus[0].Allocate<float>(kCount);
  const Owned<float*> pinned = gpus[0].AllocatePinned<float>(kCount);
  Stream stream{gpus[0]};
};

TEST_F(StandIn, WorkRunsOnlyForWhatWaitsForIt) {
  const Event filled(gpus[0]);
  Stream other(gpus[0]);
  stream.Launch(kCount, Fill{1, array.get()});
  stream.Record(filled);
  stream.Launch(kCount, Fill{2, array.get()});
  EXPECT_TRUE(std::isnan(Fetch(other)));
  other.Wait(filled);
  EXPECT_EQ(Fetch(other), 1);
  EXPECT_EQ(Fetch(stream), 2);
}

TEST_F(StandIn, TheTwoGpusSettleARaceInOppositeWays) {
  for (const Gpu& gpu : gpus) {
    const Owned<float*> contested = gpu.Allocate<float>(1);
    const Event filled(gpu);
    Stream first(gpu);
    Stream second(gpu);
    first.Launch(1, Fill{1, contested.get()});
    second.Launch(1, Fill{2, contested.get()});
    second.Record(filled);
    first.Wait(filled);
    first.Copy(contested.get(), pinned.get(), 1);
    first.Synchronize();
    EXPECT_EQ(*pinned, gpu.ordinal() == 0 ? 2 : 1);
  }
}

TEST_F(StandIn, PinnedMemoryMustStayUntilItsCopyHasRun) {
  const auto change_early = [&] {
    stream.Copy(pinned.get(), array.get(), kCount);
    *pinned = 1;
    stream.Synchronize();
  };
  EXPECT_DEATH(change_early(), "changed before its copy");
}

TEST_F(StandIn, TheHostCannotReadAGpusMemory) {
  Fetch(stream);
  EXPECT_DEATH(*pinned = *static_cast<volatile float*>(array.get()), "");
}

TEST_F(StandIn, AGpuCannotTouchAnothersMemory) {
  EXPECT_DEATH(Stream(gpus[1]).Launch(kCount, Fill{1, array.get()}), "");
}

TEST_F(StandIn, AKernelCannotPassEitherEndOfAnArray) {
  EXPECT_DEATH(Stream(gpus[0]).Launch(kCount + 1, Fill{1, array.get()}), "");
  const auto write_before = [&] {
    const Owned<float*> other = gpus[0].Allocate<float>(kCount);
    stream.Launch(1, Fill{1, other.get() - 1});
  };
  EXPECT_DEATH(write_before(), "before the start");
}

TEST_F(StandIn, ALaunchNeedsItsGpuToBeCurrent) {
  EXPECT_DEATH(gpus[1].Call(&Api::launch, Fill{1, array.get()}, kCount, stream.get()),
               "not current");
}

TEST_F(StandIn, ACopyNeedsPinnedMemory) {
  std::vector<float> pageable(kCount);
  EXPECT_DEATH(stream.Copy(array.get(), pageable.data(), kCount), "pinned");
}

}  // namespace
}  // namespace tally::cuda
