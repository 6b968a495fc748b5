#include "job/program_probe.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>
#include <vector>

#include "common/numbers/random.h"

namespace tally {
namespace {

using ::testing::HasSubstr;
using ::testing::Optional;

constexpr int kSize = 1024;

// Of one vector, whose elements are each off by up to so much of themselves.
google::protobuf::RepeatedField<double> SketchWith(float error) {
  proto::Layout tensors;
  tensors.add_tensors()->add_shape(kSize);
  const Random random(1, Random::Purpose::kInit, {});
  std::vector<float> floats(kSize);
  for (int i = 0; i < kSize; ++i)
    floats[i] = (random.Uniform(i) - 0.5F) * (1 + error * (2 * random.Uniform(kSize + i) - 1));
  floats[7] = std::numeric_limits<float>::infinity();
  const std::vector<double> sketch = Sketch(*Layout::Pack(tensors), floats.data());
  return {sketch.begin(), sketch.end()};
}

proto::Probe ProbeOn(const std::string& processor, float gradient_error = 0) {
  proto::Probe probe;
  probe.set_processor(processor);
  probe.set_on_gpu(processor == "gpu");
  probe.set_loss(2);
  *probe.mutable_data() = *probe.mutable_weights() = SketchWith(0);
  *probe.mutable_gradient() = SketchWith(gradient_error);
  return probe;
}

TEST(ProgramProbeTest, AnotherProcessorMayRoundWhereTheSameOneMayNot) {
  EXPECT_EQ(ProbeDifference(ProbeOn("a", 1e-6F), ProbeOn("a")), std::nullopt);
  EXPECT_EQ(ProbeDifference(ProbeOn("b", 0.03F), ProbeOn("a")), std::nullopt);
  EXPECT_THAT(ProbeDifference(ProbeOn("a", 0.03F), ProbeOn("a")), Optional(HasSubstr("gradient")));
  EXPECT_THAT(ProbeDifference(ProbeOn("b", 1), ProbeOn("a")), Optional(HasSubstr("gradient")));
}

TEST(ProgramProbeTest, ComparesNoSlicesOfOtherWeightsOrOtherRandomNumbers) {
  EXPECT_EQ(ProbeDifference(ProbeOn("gpu", 1), ProbeOn("a")), std::nullopt);
  proto::Probe unseeded = ProbeOn("a", 1);
  *unseeded.mutable_weights() = SketchWith(1);
  EXPECT_FALSE(StartAlike(unseeded, ProbeOn("a")));
  EXPECT_EQ(ProbeDifference(unseeded, ProbeOn("a")), std::nullopt);
}

TEST(ProgramProbeTest, ComparesAsMuchDataAsBothHaveSketched) {
  proto::Probe longer = ProbeOn("gpu");
  longer.mutable_data()->Resize(2 * longer.data_size(), 1);
  EXPECT_EQ(ProbeDifference(longer, ProbeOn("a")), std::nullopt);
  longer.set_data(3, longer.data(3) + 1);
  EXPECT_THAT(ProbeDifference(longer, ProbeOn("a")), Optional(HasSubstr("other data")));
}

}  // namespace
}  // namespace tally
