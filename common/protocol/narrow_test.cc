#include "common/protocol/narrow.h"

#include <bit>
#include <cmath>
#include <vector>

#include "common/numbers/bfloat16.h"
#include "common/numbers/random.h"
#include "hwy/highway.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

uint32_t Bits(float value) { return std::bit_cast<uint32_t>(value); }
uint32_t RoundedBits(uint32_t bits) { return Bits(RoundToBfloat16(std::bit_cast<float>(bits))); }

TEST(Bfloat16, RoundsToTheNearestEvenAndKeepsNanAndTheSignOfZero) {
  EXPECT_EQ(RoundedBits(0x3f808000), 0x3f800000);
  EXPECT_EQ(RoundedBits(0x3f808001), 0x3f810000);
  EXPECT_EQ(RoundedBits(0x3f818000), 0x3f820000);
  EXPECT_EQ(RoundedBits(0x80000000), 0x80000000);
  EXPECT_EQ(RoundedBits(0x7f7fffff), 0x7f800000);
  for (const uint32_t nan : {0x7f800001U, 0xffffffffU})
    EXPECT_TRUE(std::isnan(std::bit_cast<float>(RoundedBits(nan))));
}

TEST(Narrow, EveryInstructionSetRoundsAsTheScalarRuleDoes) {
  constexpr int kSize = 20'003;
  const Random random(1, Random::Purpose::kProbe, {});
  std::vector<float> values(kSize);
  for (int i = 0; i < kSize; ++i) {
    // Half are ties.
    values[i] =
        std::bit_cast<float>(static_cast<uint32_t>(random.Bits(i)) & (i % 2 == 0 ? ~0U : ~0x7fffU));
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<float> back(kSize);
    std::vector<float> sums(kSize - 1);
    WidenGradient(NarrowGradient(values.data(), kSize, AllocateFloats(kSize)), back.data());
    RoundedAdd(values.data(), &values[1], kSize - 1, sums.data());
    for (int i = 0; i < kSize - 1; ++i) {
      ASSERT_EQ(Bits(back[i]), Bits(RoundToBfloat16(values[i])));
      const float sum = RoundToBfloat16(back[i] + back[i + 1]);
      ASSERT_TRUE(std::isnan(sum) ? std::isnan(sums[i]) : Bits(sums[i]) == Bits(sum));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Narrow, CountersAndFrozenTensorsStayExact) {
  proto::Layout tensors;
  for (const char* name : {"trained", "counter", "frozen"}) tensors.add_tensors()->set_name(name);
  tensors.mutable_tensors(1)->set_role(proto::Tensor::COUNTER);
  tensors.mutable_tensors(2)->set_frozen(true);
  const Layout layout = Must(Layout::Pack(tensors));
  const std::vector<float> exact(layout.size(), 1.001F);
  std::vector<float> served(layout.size());
  const Payload narrow =
      NarrowWeights(layout, ChunkId(0), exact.data(), AllocateFloats(layout.size()));
  WidenWeights(layout, ChunkId(0), narrow, served.data());
  EXPECT_EQ(narrow.size(), 2 + 8 + 4);
  EXPECT_EQ(served[0], 1);
  for (const int at : {64, 65, 128}) EXPECT_EQ(served[at], 1.001F);
}

}  // namespace
}  // namespace tally
