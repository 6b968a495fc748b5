#include "server/shard/shard.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/support/script.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int kCoordinator = -1;
constexpr int kSize = 64;
constexpr int64_t kPlenty = 1 << 20;

Shard NewShard(int64_t spare_bytes) {
  return {{.spare_bytes = spare_bytes}, {FileSystem::Real(), TestFolder()}};
}

// One chunk of zeros, four slices of one example, and SGD with a rate of 4: a step subtracts its
// summed gradient.
class ShardScript : public Script {
 public:
  explicit ShardScript(Shard& shard) : Script(shard) {
    Handle(LinkUp{LinkId(kCoordinator)});
    Receive(
        kCoordinator,
        R"(setup { generation: 7 layout { tensors { name: "w" shape: 64 } } optimizers { kind: SGD lr: 4 }
                                     batch { global: 4 slice: 1 } train_examples: 4 steps: 100 })");
    Receive(kCoordinator, "chunk {}", std::vector<float>(kSize));
    Receive(kCoordinator, "limit { version: 100 }");
    for (const int worker : {1, 2, 3, 4}) {
      Receive(worker,
              absl::StrFormat("hello { protocol: 4 generation: 7 worker { id: %d } }", worker));
      Take(worker);
    }
    Take(kCoordinator);
  }

  void Push(int worker, int step, int lo, int hi, float value) {
    Receive(worker,
            absl::StrFormat(
                "push { step: %d node { lo: %d hi: %d } totals { examples: %d weight: %d } }", step,
                lo, hi, hi - lo, hi - lo),
            std::vector<float>(kSize, value));
  }
  void Offer(int worker, int slice) {
    Receive(worker, absl::StrFormat("offer { node { lo: %d hi: %d } }", slice, slice + 1));
  }

  std::vector<Sent> Pull(int version) {
    Receive(1, absl::StrFormat("pull { version: %d }", version));
    return Take(1);
  }
};

TEST(Shard, SumsInTheTreesOrderWhateverTheOrderOfArrival) {
  // (2^24 + 1) + (1 - 2^24) is 1 in floats. Adding them as they come would mostly give 0 or 2.
  const std::vector<float> slices = {0x1p24F, 1, 1, -0x1p24F};
  std::vector<int> order = {0, 1, 2, 3};
  do {
    Shard shard = NewShard(kPlenty);
    ShardScript script(shard);
    for (const int slice : order) script.Push(1, 0, slice, slice + 1, slices[slice]);
    ASSERT_THAT(script.Pull(1).at(0).data, Each(-1));
  } while (std::ranges::next_permutation(order).found);
}

TEST(Shard, RepeatedNestedAndLatePushesCountOnce) {
  Shard shard = NewShard(kPlenty);
  ShardScript script(shard);
  script.Push(1, 0, 0, 1, 1);
  script.Push(2, 0, 0, 1, 1);
  script.Push(2, 0, 0, 2, 3);
  script.Push(3, 0, 1, 2, 2);
  script.Push(3, 0, 2, 4, 7);
  script.Push(4, 0, 0, 4, 10);
  EXPECT_THAT(script.Pull(1).at(0).data, Each(-10));
  EXPECT_THAT(script.TakeHeaders(kCoordinator),
              ElementsAre(Mentions("version: 1", "examples: 4", "{ worker: 1 slices: 1 }",
                                   "{ worker: 2 slices: 1 }", "{ worker: 3 slices: 2 }")));
  EXPECT_THAT(script.TakeHeaders(4), IsEmpty());
}

TEST(Shard, APullWaitsForItsVersion) {
  Shard shard = NewShard(kPlenty);
  ShardScript script(shard);
  EXPECT_THAT(script.Pull(1), IsEmpty());
  script.Push(2, 0, 0, 4, 1);
  EXPECT_THAT(script.TakeHeaders(1), ElementsAre("chunk { version: 1 }"));
}

TEST(Shard, KeepsTheTwoNewestVersions) {
  Shard shard = NewShard(kPlenty);
  ShardScript script(shard);
  for (int step = 0; step < 4; ++step) script.Push(2, step, 0, 4, 1);
  EXPECT_EQ(script.Pull(2).at(0).header, "gone { version: 2 newest: 4 }");
  EXPECT_THAT(script.Pull(3).at(0).data, Each(-3));
}

TEST(Shard, MakesNoVersionBeyondTheLimitUntilItIsRaised) {
  Shard shard = NewShard(kPlenty);
  ShardScript script(shard);
  script.Receive(kCoordinator, "limit { version: 0 }");
  script.Push(2, 0, 0, 4, 1);
  EXPECT_THAT(script.Pull(1), IsEmpty());
  script.Receive(kCoordinator, "limit { version: 1 }");
  EXPECT_THAT(script.TakeHeaders(1), ElementsAre("chunk { version: 1 }"));
}

TEST(Shard, AHoldEndsWithItsReleaseOrWithItsLink) {
  Shard shard = NewShard(kPlenty);
  ShardScript script(shard);
  script.Receive(kCoordinator, "hold { snapshot: 1 }");
  script.Push(2, 0, 0, 4, 1);
  EXPECT_THAT(script.Pull(1), IsEmpty());
  script.Receive(kCoordinator, "release { snapshot: 1 }");
  EXPECT_THAT(script.TakeHeaders(1), ElementsAre("chunk { version: 1 }"));

  script.Receive(kCoordinator, "hold { snapshot: 2 }");
  script.Push(2, 1, 0, 4, 1);
  EXPECT_THAT(script.Pull(2), IsEmpty());
  script.Handle(LinkDown{LinkId(kCoordinator), "broken"});
  EXPECT_THAT(script.TakeHeaders(1), ElementsAre("chunk { version: 2 }"));
}

TEST(Shard, APinnedVersionCanBeFetchedLongAfterItIsFreedAndUntilItIsUnpinned) {
  Shard shard = NewShard(kPlenty);
  ShardScript script(shard);
  script.Push(2, 0, 0, 4, 1);
  script.Receive(kCoordinator, "hold { snapshot: 1 }");
  script.Receive(kCoordinator, "release { snapshot: 1 pin: 1 }");
  for (int step = 1; step < 5; ++step) script.Push(2, step, 0, 4, 1);
  script.Take(kCoordinator);

  script.Receive(kCoordinator, "fetch { snapshot: 1 request: 9 chunks: 0 }");
  const Script::Sent fetched = script.Take(kCoordinator).at(0);
  EXPECT_EQ(fetched.header, "fetched { request: 9 }");
  EXPECT_THAT(fetched.data, Each(-1));

  script.Receive(kCoordinator, "unpin { snapshot: 1 }");
  script.Receive(kCoordinator, "fetch { snapshot: 1 request: 10 chunks: 0 }");
  EXPECT_THAT(script.error().message(), Mentions("not pinned"));
}

TEST(Shard, AlwaysAnswersHelloSoThatAnIdleWorkerKnowsItIsReached) {
  Shard shard = NewShard(0);
  ShardScript script(shard);
  script.Receive(5, "hello { protocol: 4 generation: 7 worker {} }");
  EXPECT_THAT(script.TakeHeaders(5), ElementsAre("admit { }"));
}

TEST(Shard, NodesBeyondItsSpareRoomWaitButTheFirstMissingNeverDoes) {
  Shard shard = NewShard(FloatBytes(kSize));
  ShardScript script(shard);
  script.Offer(4, 3);
  script.Offer(3, 2);
  script.Offer(2, 1);
  script.Offer(1, 0);
  EXPECT_THAT(script.TakeHeaders(4), ElementsAre("admit { node { lo: 3 hi: 4 } }"));
  EXPECT_THAT(script.TakeHeaders(3), IsEmpty());
  EXPECT_THAT(script.TakeHeaders(2), IsEmpty());
  EXPECT_THAT(script.TakeHeaders(1), ElementsAre("admit { node { hi: 1 } }"));

  script.Push(1, 0, 0, 1, 1);
  EXPECT_THAT(script.TakeHeaders(2), ElementsAre("admit { node { lo: 1 hi: 2 } }"));
  EXPECT_THAT(script.TakeHeaders(3), IsEmpty());
  script.Push(3, 0, 2, 3, 1);
  EXPECT_THAT(script.TakeHeaders(3), ElementsAre(Mentions("without room"), "closed"));
}

TEST(Shard, AMalformedMessageEndsItsLinkAndSpoilsNothing) {
  const std::string whole = "node { hi: 4 } totals { examples: 4 weight: 4 }";
  const std::vector<std::pair<std::string, int>> messages = {
      {"push { " + whole + " }", kSize - 1},
      {"push { chunk: 1 " + whole + " }", kSize},
      {"push { chunk: -1 " + whole + " }", kSize},
      {"push { step: 1 " + whole + " }", kSize},
      {"push { step: -1 " + whole + " }", kSize},
      {"push { node { lo: 1 hi: 3 } totals { examples: 2 weight: 2 } }", kSize},
      {"push { node { hi: 8 } totals { examples: 8 weight: 8 } }", kSize},
      {"push { node { hi: 4 } totals { examples: 3 weight: 4 } }", kSize},
      {"push { node { hi: 4 } totals { examples: 4 weight: -1 } }", kSize},
      {"push { node { hi: 4 } totals { examples: 4 weight: 4 loss: nan } }", kSize},
      {"pull { version: 9223372036854775807 }", 0},
      {"offer {}", 0},
      {"limit {}", 0},
      {"", 0},
  };
  for (const auto& [header, floats] : messages) {
    SCOPED_TRACE(header);
    Shard shard = NewShard(kPlenty);
    ShardScript script(shard);
    script.Receive(2, header, std::vector<float>(floats, 99));
    EXPECT_THAT(script.TakeHeaders(2), ElementsAre(Mentions("malformed message"), "closed"));
    script.Push(3, 0, 0, 4, 1);
    EXPECT_THAT(script.Pull(1).at(0).data, Each(-1));
  }
}

TEST(Shard, RunsNoOptimizerOfAKindThatItDoesNotKnow) {
  for (const std::string kind : {"ADAM", "99"}) {
    Shard shard = NewShard(kPlenty);
    Script script(shard);
    script.Handle(LinkUp{LinkId(kCoordinator)});
    script.Receive(kCoordinator, absl::StrFormat(R"(setup {
        generation: 7 layout { tensors { name: "w" shape: 64 } } batch { global: 4 slice: 1 }
        optimizers { kind: %s betas: [0.9, 0.99] } train_examples: 4 steps: 100 })",
                                                 kind));
    if (kind == "ADAM") {
      EXPECT_EQ(script.error(), absl::OkStatus());
    } else {
      EXPECT_THAT(std::string(script.error().message()),
                  Mentions("no optimizer that this release"));
    }
  }
}

TEST(Shard, RefusesStrangersAndOtherGenerations) {
  Shard shard = NewShard(kPlenty);
  ShardScript script(shard);
  script.Push(5, 0, 0, 4, 1);
  script.Receive(6, "hello { protocol: 4 generation: 8 worker {} }");
  script.Receive(7, "hello { protocol: 99 generation: 7 worker {} }");
  EXPECT_THAT(script.TakeHeaders(5), ElementsAre(Mentions("out of place"), "closed"));
  EXPECT_THAT(script.TakeHeaders(6), ElementsAre("closed"));
  EXPECT_THAT(script.TakeHeaders(7), ElementsAre(Mentions("same release"), "closed"));
}

}  // namespace
}  // namespace tally
