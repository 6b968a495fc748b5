// Each test is skipped on a host that lacks the GPUs for it.

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "common/base/errors.h"
#include "cpu/backend.h"
#include "cuda/exchange.h"
#include "model/builder.h"
#include "model/checked_backend.h"
#include "tests/conformance/conformance.h"
#include "tests/gpu/gpus.h"
#include "tests/gpu/trainer.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

absl::StatusOr<std::unique_ptr<Backend>> BackendOn(int gpus) {
  ASSIGN_OR_RETURN(cuda::FoundGpus found, FirstGpus(gpus));
  return std::move(found.backend);
}

INSTANTIATE_TEST_SUITE_P(OneGpu, Conformance, ConformanceCasesFor([] { return BackendOn(1); }),
                         ConformanceName);
INSTANTIATE_TEST_SUITE_P(TwoGpus, Conformance, ConformanceCasesFor([] { return BackendOn(2); }),
                         ConformanceName);

// The parameter is the number of GPUs.
class Gpus : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    const absl::Status found = FirstGpus(GetParam()).status();
    if (absl::IsNotFound(found)) GTEST_SKIP() << found.message();
    ASSERT_EQ(found, absl::OkStatus());
  }
  static std::unique_ptr<Backend> Cuda() { return Must(BackendOn(GetParam())); }

  // That the GPUs have.
  static std::vector<CompileOptions> EveryPrecision() {
    cudaDeviceProp gpu{};
    Must(cuda::HostApi())->cudaGetDeviceProperties.call(&gpu, 0);
    std::vector<CompileOptions> all = {{}, {.tf32 = true}};
    if (gpu.major >= 8) all.push_back({.precision = proto::BF16});
    return all;
  }

  // One lane on one GPU.
  Trainer Plain() const { return {*Must(BackendOn(1)), graph, {}}; }

  const Graph graph = WideGraph();
};
INSTANTIATE_TEST_SUITE_P(Count, Gpus, ::testing::Values(1, 2), ::testing::PrintToStringParamName());

TEST_P(Gpus, NeitherLanesNorGpusChangeABitOfAStep) {
  const Trainer plain = Plain();
  for (const int lanes : {2, 3, 4}) {
    const Trainer trainer(*Cuda(), graph, {.lanes = lanes});
    for (const int version : {0, 1, 2}) {
      EXPECT_THAT(trainer.Step(version), SameBitsAs(plain.Step(version))) << lanes << " lanes";
    }
  }
}

TEST_P(Gpus, BandsChangeNoBitOfAStep) {
  const Trainer trainer(*Cuda(), graph, {.lanes = 2, .least_band = 1});
  for (const int version : {0, 1})
    EXPECT_THAT(trainer.Step(version), SameBitsAs(Plain().Step(version)));
}

TEST_P(Gpus, ABatchThatWasStagedGivesTheSameBits) {
  const Trainer trainer(*Cuda(), graph, {.lanes = 2});
  const auto weights = trainer.Load(0);
  for (const int lane : {0, 1}) {
    EXPECT_THAT(trainer.Read(*trainer.Train(lane, *weights, 5, /*staged=*/true)),
                SameBitsAs(trainer.Read(*trainer.Train(0, *weights, 5))));
  }
}

TEST_P(Gpus, TheNextVersionDoesNotOverwriteWeightsThatALaneStillReads) {
  const Trainer plain = Plain();
  const Trainer trainer(*Cuda(), graph, {.lanes = 4});
  for (const int lane : {0, 1}) {
    const auto early = trainer.Train(lane, *trainer.Load(0), 0);
    const auto late = trainer.Train(lane + 2, *trainer.Load(1), 0);
    EXPECT_THAT(trainer.Read(*late), SameBitsAs(plain.Read(*plain.Train(0, *plain.Load(1), 0))));
    EXPECT_THAT(trainer.Read(*early), SameBitsAs(plain.Read(*plain.Train(0, *plain.Load(0), 0))));
  }
}

TEST_P(Gpus, TheNextSliceDoesNotOverwriteAGradientThatIsStillToBeAdded) {
  const Trainer trainer(*Cuda(), graph, {.lanes = 2, .least_band = 1});
  const auto weights = trainer.Load(0);
  const auto alone = [&](int slice) { return trainer.Read(*trainer.Train(1, *weights, slice)); };
  std::vector<float> want = alone(0);
  std::ranges::transform(want, alone(1), want.begin(), std::plus());

  const auto sum = trainer.Train(0, *weights, 0);
  ASSERT_EQ(trainer.memory().Add(*sum, *trainer.Train(1, *weights, 1)), absl::OkStatus());
  alone(2);  // In the buffer that was just dropped.
  EXPECT_THAT(trainer.Read(*sum), SameBitsAs(want));
}

TEST_P(Gpus, WorkThatWasAbandonedDoesNotSpoilTheNextStep) {
  const Trainer trainer(*Cuda(), graph, {.lanes = 4});
  trainer.Load(7);
  for (const int lane : {3, 2, 1, 0}) trainer.Train(lane, *trainer.Load(8), 9);
  Must(trainer.memory().Read(*trainer.Train(0, *trainer.Load(9), 9),
                             graph.layout.AllChunks().back()));
  EXPECT_THAT(trainer.Step(0), SameBitsAs(Plain().Step(0)));
}

TEST_P(Gpus, APayloadOutlivesItsModel) {
  const auto first_chunk = [&](const Trainer& trainer) {
    return Must(trainer.memory().Read(*trainer.Train(0, *trainer.Load(0), 0), ChunkId(0)));
  };
  const Payload orphan = first_chunk(Trainer(*Cuda(), graph, {.lanes = 2}));
  EXPECT_TRUE(orphan == first_chunk(Plain()));
}

// With biases before batch norm, and deep enough for rounding to flip ReLUs.
TEST_P(Gpus, TheStartUpCheckPassesADeepModelInEveryPrecision) {
  std::string layers;
  for (int i = 0; i < 13; ++i) {
    layers += "conv: {channels: 8, kernel: 3, padding: 1}, batch_norm, relu, ";
    if (i % 4 == 3) layers += "max_pool: {kernel: 2}, ";
  }
  const Graph deep =
      Must(BuildGraph(JobWithModel("[3, 16, 16]", layers + "flatten, linear: {features: 3}")));
  const CheckedBackend checked(Cuda(), std::make_unique<CpuBackend>());
  for (CompileOptions options : EveryPrecision()) {
    options.lanes = 2;
    options.training_sizes = {8};
    for (const Graph* model : {&graph, &deep})
      EXPECT_EQ(checked.Compile(*model, options).status(), absl::OkStatus());
  }
}

TEST_P(Gpus, TheStartUpCheckPassesBatchNormOverTwoValues) {
  std::string layers;
  for (int i = 0; i < 6; ++i) layers += "linear: {features: 77}, batch_norm, relu, ";
  const Graph chaotic = Must(BuildGraph(
      JobWithModel("[784]", layers + "linear: {features: 10}", {"loss=binary_cross_entropy"})));
  const CheckedBackend checked(Cuda(), std::make_unique<CpuBackend>());
  for (CompileOptions options : EveryPrecision()) {
    options.training_sizes = {2};
    EXPECT_EQ(checked.Compile(chaotic, options).status(), absl::OkStatus());
  }
}

// No fixed tolerance suits tf32 and bf16, which flip ReLUs and pooling ties. The start-up check
// finds its own.
TEST_P(Gpus, TheStartUpCheckPassesEveryConformanceCaseInTheLowerPrecisions) {
  const CheckedBackend checked(Cuda(), std::make_unique<CpuBackend>());
  for (CompileOptions options : EveryPrecision()) {
    if (!options.tf32 && options.precision == proto::FP32) continue;
    options.lanes = GetParam();
    options.training_sizes = options.evaluation_sizes = {9};
    for (const ConformanceCase& test : ConformanceCases()) {
      EXPECT_EQ(checked.Compile(GraphOf(test), options).status(), absl::OkStatus()) << test.name;
    }
  }
}

// With one GPU, that is a send to itself.
TEST_P(Gpus, NcclSendsFromTheFirstToTheLast) {
  constexpr int kCount = 1000;
  const cuda::Api& api = *Must(cuda::HostApi());
  if (!api.nccl.ok() && GetParam() == 1) GTEST_SKIP() << api.nccl.message();  // One needs none.
  ASSERT_EQ(api.nccl, absl::OkStatus());
  const auto gpus = cuda::Gpu::Group(api, Must(cuda::FindGpus({})).ordinals);
  const int last = GetParam() - 1;
  const auto sent = gpus[0].AllocatePinned<float>(kCount);
  const auto received = gpus[0].AllocatePinned<float>(kCount);
  const auto from = gpus[0].Allocate<float>(kCount);
  const auto to = gpus[last].Allocate<float>(kCount);
  cuda::Exchange exchange({gpus.begin(), gpus.begin() + GetParam()});
  exchange.Connect();
  ASSERT_EQ(gpus[0].status(), absl::OkStatus());

  std::iota(sent.get(), sent.get() + kCount, 1.0F);
  exchange.stream(0).Copy(sent.get(), from.get(), kCount);
  cuda::Transfers transfers;
  transfers.Add({0, from.get(), last, to.get(), kCount});
  exchange.Send(transfers);
  exchange.stream(last).Copy(to.get(), received.get(), kCount);
  exchange.stream(last).Synchronize();
  ASSERT_EQ(gpus[0].status(), absl::OkStatus());
  EXPECT_THAT(absl::MakeSpan(received.get(), kCount), SameBitsAs({sent.get(), kCount}));
}

}  // namespace
}  // namespace tally
