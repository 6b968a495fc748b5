// Each test is skipped on a host that lacks the GPUs for it.

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "common/errors.h"
#include "cpu/backend.h"
#include "cuda/discovery.h"
#include "cuda/exchange.h"
#include "model/builder.h"
#include "model/checked_backend.h"
#include "tests/conformance/conformance.h"
#include "tests/gpu/trainer.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

absl::StatusOr<std::unique_ptr<Backend>> FirstGpus(int count) {
  std::vector<int> ordinals(count);
  std::iota(ordinals.begin(), ordinals.end(), 0);
  ASSIGN_OR_RETURN(cuda::FoundGpus found, cuda::FindGpus(ordinals));
  return std::move(found.backend);
}

INSTANTIATE_TEST_SUITE_P(OneGpu, Conformance, ConformanceCasesFor([] { return FirstGpus(1); }),
                         ConformanceName);
INSTANTIATE_TEST_SUITE_P(TwoGpus, Conformance, ConformanceCasesFor([] { return FirstGpus(2); }),
                         ConformanceName);

// The parameter is the number of GPUs.
class Gpus : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (const auto found = FirstGpus(GetParam()); !found.ok()) {
      GTEST_SKIP() << found.status().message();
    }
  }
  static std::unique_ptr<Backend> Cuda() { return Must(FirstGpus(GetParam())); }

  // One lane on one GPU.
  Trainer Plain() const { return {*Must(FirstGpus(1)), graph, {}}; }

  const Graph graph = WideGraph();
};
INSTANTIATE_TEST_SUITE_P(Count, Gpus, ::testing::Values(1, 2), ::testing::PrintToStringParamName());

TEST_P(Gpus, NeitherLanesNorGpusChangeABitOfAStep) {
  const Trainer plain = Plain();
  for (const int lanes : {2, 3, 4}) {
    const Trainer trainer(*Cuda(), graph, {.lanes = lanes});
    for (const int version : {0, 1, 2}) {
      EXPECT_TRUE(trainer.Step(version) == plain.Step(version)) << lanes << " lanes";
    }
  }
}

TEST_P(Gpus, TheNextVersionDoesNotOverwriteWeightsThatALaneStillReads) {
  const Trainer plain = Plain();
  const Trainer trainer(*Cuda(), graph, {.lanes = 4});
  for (const int lane : {0, 1}) {
    const auto early = trainer.Train(lane, *trainer.Load(0), 0);
    const auto late = trainer.Train(lane + 2, *trainer.Load(1), 0);
    EXPECT_TRUE(trainer.Read(*late) == plain.Read(*plain.Train(0, *plain.Load(1), 0)));
    EXPECT_TRUE(trainer.Read(*early) == plain.Read(*plain.Train(0, *plain.Load(0), 0)));
  }
}

TEST_P(Gpus, TheNextSliceDoesNotOverwriteAGradientThatIsStillToBeAdded) {
  const Trainer trainer(*Cuda(), graph, {.lanes = 2});
  const auto weights = trainer.Load(0);
  const auto alone = [&](int slice) { return trainer.Read(*trainer.Train(1, *weights, slice)); };
  std::vector<float> want = alone(0);
  std::ranges::transform(want, alone(1), want.begin(), std::plus());

  const auto sum = trainer.Train(0, *weights, 0);
  ASSERT_EQ(trainer.memory().Add(*sum, *trainer.Train(1, *weights, 1)), absl::OkStatus());
  alone(2);  // In the buffer that was just dropped.
  EXPECT_TRUE(trainer.Read(*sum) == want);
}

TEST_P(Gpus, WorkThatWasAbandonedDoesNotSpoilTheNextStep) {
  const Trainer trainer(*Cuda(), graph, {.lanes = 4});
  trainer.Load(7);
  for (const int lane : {3, 2, 1, 0}) trainer.Train(lane, *trainer.Load(8), 9);
  Must(trainer.memory().Read(*trainer.Train(0, *trainer.Load(9), 9),
                             graph.layout.AllChunks().back()));
  EXPECT_TRUE(trainer.Step(0) == Plain().Step(0));
}

TEST_P(Gpus, APayloadOutlivesItsProgram) {
  const auto first_chunk = [&](const Trainer& trainer) {
    return Must(trainer.memory().Read(*trainer.Train(0, *trainer.Load(0), 0), ChunkId(0)));
  };
  const Payload orphan = first_chunk(Trainer(*Cuda(), graph, {.lanes = 2}));
  EXPECT_TRUE(orphan == first_chunk(Plain()));
}

// With biases before batch norm, and deep enough for rounding to flip ReLUs.
TEST_P(Gpus, TheStartUpCheckPassesADeepModelWithAndWithoutTf32) {
  std::string layers;
  for (int i = 0; i < 13; ++i) {
    layers += "conv: {channels: 8, kernel: 3, padding: 1}, batch_norm, relu, ";
    if (i % 4 == 3) layers += "max_pool: {kernel: 2}, ";
  }
  const Graph deep =
      Must(BuildGraph(JobWithModel("[3, 16, 16]", layers + "flatten, linear: {features: 3}")));
  const CheckedBackend checked(Cuda(), std::make_unique<CpuBackend>());
  for (const bool tf32 : {false, true}) {
    for (const Graph* model : {&graph, &deep}) {
      EXPECT_EQ(checked.Compile(*model, {.lanes = 2, .training_sizes = {8}, .tf32 = tf32}).status(),
                absl::OkStatus());
    }
  }
}

// With one GPU, that is a send to itself.
TEST_P(Gpus, NcclSendsFromTheFirstToTheLast) {
  constexpr int kCount = 1000;
  const cuda::Api& api = *Must(cuda::HostApi());
  if (!api.nccl.ok()) GTEST_SKIP() << api.nccl.message();
  const auto gpus = cuda::Gpu::Group(api, Must(cuda::FindGpus({})).ordinals);
  const int last = GetParam() - 1;
  const auto sent = gpus[0].AllocatePinned<float>(kCount);
  const auto received = gpus[0].AllocatePinned<float>(kCount);
  const auto from = gpus[0].Allocate<float>(kCount);
  const auto to = gpus[last].Allocate<float>(kCount);
  cuda::Exchange exchange({gpus.begin(), gpus.begin() + GetParam()});
  ASSERT_EQ(gpus[0].status(), absl::OkStatus());

  std::iota(sent.get(), sent.get() + kCount, 1.0F);
  exchange.stream(0).Copy(sent.get(), from.get(), kCount);
  exchange.Send(0, from.get(), last, to.get(), kCount);
  exchange.stream(last).Copy(to.get(), received.get(), kCount);
  exchange.stream(last).Synchronize();
  ASSERT_EQ(gpus[0].status(), absl::OkStatus());
  EXPECT_TRUE(std::equal(sent.get(), sent.get() + kCount, received.get()));
}

}  // namespace
}  // namespace tally
