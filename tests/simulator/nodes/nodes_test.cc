// TALLY_SEEDS=7 replays one schedule and prints its log; TALLY_SEEDS=1-200000 runs a range.

#include <array>

#include "tests/simulator/nodes/node_run.h"
#include "tests/simulator/seeds.h"
#include "tests/simulator/toy_backend.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

TEST(NodeRun, EveryScheduleEndsWithTheUndisturbedBytes) {
  const ToyBackend toy;
  const Trial trial(toy, {"log_every=2"}, 31, 11);
  Seeds("//tests/simulator/nodes:nodes_test", 1000)
      .ExpectAllPass([&](int seed) { return NodeRun(trial, seed); },
                     {"rolled back to", "resuming from", "has lost a lease",
                      "finds its lease gone as it writes", "is asked for a shard",
                      "has handed a shard over", "waiting for the store", "has a request fail",
                      "loses an answer", "arrive late", "arrive twice", "slow request",
                      "slow answer", "runs wild", "reads of the end: CANCELLED"});
}

TEST(NodeRun, SoDoThoseOfRunsWithOtherKindsOfFile) {
  const ToyBackend toy;
  const Trial frozen(toy, {R"(model.freeze=["0"])", "ema={}"}, 31, 8,
                     {"sweep={grid: {seed: [1, 2]}}"});
  const Trial tables(toy, WithEmbeddings({}), 31, 8);
  Trial hooks(toy, {}, 31, 0);
  hooks.job = AsProgram(SmallJob({"steps=12"}), {.hook_every = 4});
  hooks.last = Undisturbed(hooks.job, toy);
  const std::array<const Trial*, 3> trials = {&frozen, &tables, &hooks};
  Seeds("//tests/simulator/nodes:nodes_test", 450)
      .ExpectAllPass([&](int seed) { return NodeRun(*trials[seed % 3], seed); },
                     {"rolled back to", "finds its lease gone as it writes", "as the main lane"});
}

TEST(NodeRun, EitherHalfOfTheFencingIsMissedIfItIsLeftOut) {
  const ToyBackend toy;
  const Trial trial(toy, {"log_every=2"}, 31, 11);
  for (const Bug bug : {Bug::kChecksNoLease, Bug::kAbortsNoUploads}) {
    absl::Status result;
    for (int seed = 1; seed <= 1000 && result.ok(); ++seed)
      result = NodeRun(trial, seed, bug).Run();
    EXPECT_THAT(result.message(), Mentions("after its lease was taken"));
  }
}

TEST(NodeRun, ASeedReplaysExactly) {
  const ToyBackend toy;
  const Trial trial(toy, {}, 31, 11);
  for (int seed = 1; seed <= 20; ++seed) {
    NodeRun first(trial, seed);
    NodeRun second(trial, seed);
    ASSERT_EQ(first.Run(), second.Run());
    ASSERT_EQ(first.log(), second.log());
  }
}

}  // namespace
}  // namespace tally::simulator
