#include "cli/views/status_view.h"

#include "tests/support/testing.h"

namespace tally {
namespace {

proto::JobStatus Halfway() {
  proto::JobStatus status;
  status.set_state(proto::JobStatus::TRAINING);
  status.set_step(500);
  status.set_steps(1000);
  status.set_epoch(1);
  status.set_epochs(2);
  status.set_train_loss(0.43119);
  status.set_examples_per_second(5210.4);
  status.set_seconds_left(3725);
  return status;
}

TEST(StatusView, TheLineHasLossRateAndTimeLeft) {
  EXPECT_EQ(ProgressLine(Halfway()),
            "step 500/1000, epoch 1/2, loss 0.4312, 5,210 examples/s, 1:02:05 left");
}

TEST(StatusView, TheBarFitsAnyTerminal) {
  EXPECT_EQ(ProgressBar(Halfway(), 79),
            "[########--------]  50%  epoch 1/2  loss 0.4312  5,210 examples/s  1:02:05 left");
  for (int columns = 1; columns < 200; ++columns) {
    EXPECT_LE(ProgressBar(Halfway(), columns).size(), columns);
  }
}

TEST(StatusView, CurvesSpanTheirRangeAndAFlatOneLiesLow) {
  proto::JobStatus status = Halfway();
  proto::Curve& curve = *status.add_curves();
  for (const double loss : {8, 5, 2, 1}) {
    curve.add_loss()->set_value(loss);
    curve.add_accuracy()->set_value(0.5);
  }
  EXPECT_THAT(StatusReport(status), Mentions("8 █▅▂▁ 1\n"));
  EXPECT_THAT(StatusReport(status), Mentions("0.5 ▁▁▁▁ 0.5\n"));
}

TEST(StatusView, APeersNameCannotSteerTheTerminal) {
  proto::JobStatus status = Halfway();
  status.add_workers()->set_name("a\x1b[2J\nb");
  EXPECT_THAT(StatusReport(status), Mentions("a?[2J?b"));
}

}  // namespace
}  // namespace tally
