#include "server/results/step_time.h"

#include <array>

#include "tests/support/testing.h"

namespace tally {
namespace {

proto::StepTime Explain(double data, double compute, double push, double wait, double apply) {
  proto::StepTime worker;
  worker.set_data(data);
  worker.set_compute(compute);
  worker.set_push(push);
  worker.set_wait(wait);
  return ExplainStep(worker, apply);
}

TEST(StepTime, TheServersTimeComesOutOfTheWaiting) {
  const proto::StepTime time = Explain(1, 2, 6, 2, 2);
  EXPECT_THAT((std::array{time.data(), time.compute(), time.push(), time.wait(), time.apply()}),
              ::testing::ElementsAre(1, 2, 4.5, 1.5, 2));
  EXPECT_EQ(Explain(0, 2, 0, 0, 9).apply(), 0);
}

TEST(StepTime, NamesTheLargestCause) {
  EXPECT_EQ(Explain(3, 2, 1, 1, 0).bottleneck(), "data");
  EXPECT_EQ(Explain(1, 3, 1, 1, 0).bottleneck(), "compute");
  EXPECT_EQ(Explain(1, 3, 2, 2, 0).bottleneck(), "network");
  EXPECT_EQ(Explain(1, 3, 3, 3, 4).bottleneck(), "apply");
}

}  // namespace
}  // namespace tally
