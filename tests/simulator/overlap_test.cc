// That gradients and weights travel while their neighbours are computed.

#include <map>

#include "tests/simulator/cluster.h"
#include "tests/simulator/toy_backend.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

// One slice to a step, and one chunk on each of four servers. The toy has three bands.
class Overlap : public ::testing::Test {
 protected:
  Overlap() {
    toy_.watch = [this](const SliceTask& task) {
      if (!task.partial) return;
      began_.try_emplace(task.step, cluster_.world().now());
      ended_[task.step] = cluster_.world().now();
    };
    cluster_.world().tamper = [this](const World::Process& /*sender*/, const Message& message) {
      const proto::Header& header = message.header;
      if (header.has_push())
        pushed_.try_emplace(Step(header.push().step()), cluster_.world().now());
      if (header.has_chunk()) served_[Version(header.chunk().version())] = cluster_.world().now();
    };
    cluster_.StartServers();
  }

  void Finish() {
    ASSERT_TRUE(cluster_.RunUntil([&] { return cluster_.Done(); }));
    EXPECT_TRUE(cluster_.ReadOutputs() == Undisturbed(job_, ToyBackend::WithoutBands()));
  }

  static constexpr int kSteps = 9;
  const PreparedJob job_ = SmallJob({"batch={global: 2, slice: 2}", "steps=9"});
  ToyBackend toy_;
  Cluster cluster_{job_, toy_, 1, {.servers = 4}};
  // By step: its first partial and its last; its first push; and its version's last chunk.
  std::map<Step, absl::Time> began_, ended_, pushed_, served_;
};

TEST_F(Overlap, ChunksLeaveWhileBackwardRuns) {
  cluster_.StartWorker();
  Finish();
  for (int step = 0; step < kSteps; ++step)
    EXPECT_LT(pushed_.at(Step(step)), ended_.at(Step(step)));
}

TEST_F(Overlap, ForwardBeginsBeforeTheLateLayersAreMade) {
  cluster_.servers()[3].process->compute_time = absl::Milliseconds(100);
  cluster_.StartWorker();
  Finish();
  for (int step = 1; step < kSteps; ++step)
    EXPECT_LT(began_.at(Step(step)), served_.at(Step(step)));
}

TEST_F(Overlap, ALaneThatWaitsForWeightsGivesWayToTheSliceThatTheyWaitFor) {
  const PreparedJob job = SmallJob({"batch={global: 2, slice: 1}", "steps=9"});
  Cluster cluster(job, toy_, 1, {.servers = 4});
  cluster.StartServers();
  cluster.StartWorker();
  World::Process& doomed = cluster.StartWorker();
  // The last chunk of its slice of step 5 is lost, and the next step has begun on the others.
  bool is_lost = false;
  cluster.world().tamper = [&](const World::Process& sender, Message& message) {
    const proto::Push& push = message.header.push();
    if (&sender != &doomed || push.step() != 5 || push.chunk() != 3) return;
    message.header.mutable_push()->set_step(4);
    is_lost = true;
  };
  ASSERT_TRUE(cluster.RunUntil([&] { return began_.contains(Step(6)); }));
  ASSERT_TRUE(is_lost);
  cluster.world().Kill(doomed);
  ASSERT_TRUE(cluster.RunUntil([&] { return cluster.Done(); }));
  EXPECT_TRUE(cluster.ReadOutputs() == Undisturbed(job, ToyBackend::WithoutBands()));
}

}  // namespace
}  // namespace tally::simulator
