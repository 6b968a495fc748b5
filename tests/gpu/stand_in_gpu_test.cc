// What only the stand-in can show: faults put into its table, and what it counts. The program that
// this file makes also runs suite.cc.

#include <set>
#include <string>
#include <vector>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/discovery.h"
#include "model/builder.h"
#include "model/checked_backend.h"
#include "model/init.h"
#include "tests/conformance/conformance.h"
#include "tests/gpu/gpus.h"
#include "tests/gpu/stand_in/rack.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/gpu/trainer.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using cuda::Api;
using cuda::stand_in::Table;

TEST(StandInGpus, AreFoundSoThatTheSuiteSkipsNothing) {
  EXPECT_THAT(Must(cuda::FindGpus({})).names, ::testing::ElementsAre("stand-in", "stand-in"));
  EXPECT_EQ(Table().nccl, absl::OkStatus());
}

TEST(StandInGpus, OnlyAHostWithoutThemSkipsATest) {
  Api api = Table();
  EXPECT_FALSE(LacksGpus(api, 2));
  EXPECT_TRUE(LacksGpus(api, 3));
  api.cudaGetDeviceCount.call = [](int* /*count*/) { return cudaErrorNoDevice; };
  EXPECT_TRUE(LacksGpus(api, 1));
  api.cudaGetDeviceCount.call = [](int* /*count*/) { return cudaErrorInsufficientDriver; };
  EXPECT_FALSE(LacksGpus(api, 1));
}

// One in which neither library takes any shape.
const Api& TableThatRefuses() {
  static const Api api = [] {
    Api changed = Table();
    changed.cudnnBackendFinalize.call = [](auto /*descriptor*/) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    };
    changed.cublasLtMatmulAlgoGetHeuristic.call = [](auto... /*unused*/) {
      return CUBLAS_STATUS_NOT_SUPPORTED;
    };
    return changed;
  }();
  return api;
}

absl::StatusOr<std::unique_ptr<Backend>> WithoutLibraries() {
  return std::make_unique<CudaBackend>(TableThatRefuses(), std::vector{1});
}
INSTANTIATE_TEST_SUITE_P(WithoutLibraries, Conformance, ConformanceCasesFor(WithoutLibraries),
                         ConformanceName);

// Once it does either, it must pass FoldAndBandConformance.
TEST(CudaBackend, NeitherFoldsNorTakesPartialPasses) {
  const CompiledModel compiled = Must(
      CudaBackend(Table(), {0}).Compile(WideGraph(), {.training_sizes = {4}, .least_band = 1}));
  EXPECT_FALSE(compiled.folds);
  EXPECT_EQ(compiled.banded, nullptr);
}

TEST(CudaBackend, WarnsOfEachLayerThatNoLibraryTakes) {
  const Graph graph = Must(BuildGraph(JobWithModel(
      "[2, 2, 2]", "conv: {channels: 3, kernel: 2}, relu, flatten, linear: {features: 3}")));
  const CompileOptions options{.training_sizes = {4}, .precision = proto::BF16};
  EXPECT_THAT(Must(CudaBackend(Table(), {0}).Compile(graph, options)).warnings,
              ::testing::IsEmpty());
  const CheckedBackend checked(Must(WithoutLibraries()), std::make_unique<CpuBackend>());
  EXPECT_THAT(
      Must(checked.Compile(graph, options)).warnings,
      ::testing::ElementsAre(Mentions("layer 0 (conv)", "slow"), Mentions("layer 3 (linear)")));
}

TEST(CudaBackend, OffersCublasTheWorkspaceThatHopperWants) {
  static uint64_t offered = 0;
  Api api = Table();
  api.cublasLtMatmulPreferenceSetAttribute.call = [](auto preference, auto name, const void* value,
                                                     size_t bytes) {
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      offered = *static_cast<const uint64_t*>(value);
    return Table().cublasLtMatmulPreferenceSetAttribute.call(preference, name, value, bytes);
  };
  Must(CudaBackend(api, {0}).Compile(WideGraph(), {.training_sizes = {4}}));
  EXPECT_GE(offered, 32U << 20);
}

TEST(CudaBackend, ASliceIsOneUploadAndOneGraph) {
  const Trainer trainer(CudaBackend(Table(), {0}), WideGraph(), {});
  const auto weights = trainer.Load(0);
  const int64_t before = cuda::stand_in::Counted().launches;
  trainer.Train(0, *weights, 0);
  EXPECT_EQ(cuda::stand_in::Counted().launches - before, 2);
}

// On the stand-in, work runs only once something waits for it.
TEST(GpuShardMemory, CopiesACheckpointOutWithoutWaitingForTheStepInFlight) {
  static bool backward_ended = false;
  Api api = Table();
  api.launch.call = [](const cuda::Kernel& kernel, cudaStream_t stream) {
    if (std::holds_alternative<cuda::WriteGradients>(kernel)) {
      cuda::stand_in::TheRack().Launch(stream, [] { backward_ended = true; });
    }
    return Table().launch.call(kernel, stream);
  };
  const CudaBackend backend(api, {0});
  const Graph graph = WideGraph();
  const Trainer trainer(backend, graph, {});
  const auto memory = Must(backend.ShardMemoryFor(1, {graph.layout, graph.layout.size()}));
  const Payload first = InitialWeights(graph, 0)[0];
  const ChunkState chunk{ChunkId(0), memory->CopyOf(ChunkId(0), first)};

  backward_ended = false;
  const auto gradient = trainer.Train(0, *trainer.Load(0), 0);
  EXPECT_TRUE(Must(memory->Export(chunk)).weights == first);
  EXPECT_FALSE(backward_ended);
  trainer.Read(*gradient);
  EXPECT_TRUE(backward_ended);
}

TEST(CudaBackend, MakesNothingOnTheGpusOnceItHasRunAStep) {
  const Trainer trainer(CudaBackend(Table(), {0, 1}), WideGraph(), {.lanes = 2});
  const int64_t at_first = cuda::stand_in::Counted().things_made;
  trainer.Step(0);
  const int64_t after_one = cuda::stand_in::Counted().things_made;
  trainer.Step(1);
  EXPECT_GT(after_one, at_first);
  EXPECT_EQ(cuda::stand_in::Counted().things_made, after_one);
}

TEST(CudaBackend, EachPrecisionReachesBothLibraries) {
  for (const char* layers :
       {"conv: {channels: 3, kernel: 2}, flatten", "flatten, linear: {features: 3}"}) {
    const Graph graph = Must(BuildGraph(JobWithModel("[2, 2, 2]", layers)));
    const CudaBackend backend(Table(), {0});
    const std::set steps{Trainer(backend, graph, {}).Step(0),
                         Trainer(backend, graph, {.tf32 = true}).Step(0),
                         Trainer(backend, graph, {.precision = proto::BF16}).Step(0)};
    EXPECT_EQ(steps.size(), 3);
  }
}

// What a worker says as it starts two lanes with this table.
std::string StartUp(const Api& api, const Graph& graph = WideGraph(), CompileOptions options = {},
                    const std::vector<int>& gpus = {0, 1}) {
  const CheckedBackend backend(std::make_unique<CudaBackend>(api, gpus),
                               std::make_unique<CpuBackend>());
  options.lanes = 2;
  options.training_sizes.insert(4);
  return std::string(backend.Compile(graph, options).status().message());
}

TEST(StartUp, NamesTheLayerWhoseProductIsTransposed) {
  Api api = Table();
  api.cublasLtMatmulDescSetAttribute.call = [](auto how, auto name, const void* value,
                                               size_t bytes) {
    static const cublasOperation_t transposed = CUBLAS_OP_T;
    static bool a_is_plain = false;
    const auto set = Table().cublasLtMatmulDescSetAttribute.call;
    const bool is_plain = *static_cast<const cublasOperation_t*>(value) == CUBLAS_OP_N;
    if (name == CUBLASLT_MATMUL_DESC_TRANSA) a_is_plain = is_plain;
    // Only for dx.
    if (name == CUBLASLT_MATMUL_DESC_TRANSB && is_plain && a_is_plain)
      set(how, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, bytes);
    return set(how, name, value, bytes);
  };
  const Graph graph = Must(BuildGraph(JobWithModel(
      "[5]", "linear: {features: 9}, tanh, linear: {features: 9}, relu, linear: {features: 9}")));
  for (const CompileOptions& options :
       {CompileOptions{}, {.tf32 = true}, {.precision = proto::BF16}}) {
    EXPECT_THAT(StartUp(api, graph, options), Mentions("layer 2 (linear)", "--device cpu"));
  }
}

TEST(StartUp, NamesTheLayerWhoseFiltersAreFlipped) {
  Api api = Table();
  api.cudnnBackendSetAttribute.call = [](auto descriptor, auto name, auto kind, int64_t count,
                                         const void* values) {
    static const cudnnConvolutionMode_t flipped = CUDNN_CONVOLUTION;
    return Table().cudnnBackendSetAttribute.call(
        descriptor, name, kind, count,
        name == CUDNN_ATTR_CONVOLUTION_CONV_MODE ? &flipped : values);
  };
  for (const CompileOptions& options : {CompileOptions{}, {.precision = proto::BF16}}) {
    EXPECT_THAT(StartUp(api, WideGraph(), options), Mentions("layer 0 (conv)", "from the CPU's"));
  }
}

TEST(StartUp, TriesEverySizeOfSliceInTrainingAndInEvaluation) {
  Api api = Table();
  api.launch.call = [](const cuda::Kernel& kernel, cudaStream_t stream) {
    cuda::Kernel changed = kernel;
    auto* pool = std::get_if<cuda::TakeMax>(&changed);
    if (pool != nullptr && pool->examples == 3) pool->rows.kernel = 1;
    return Table().launch.call(changed, stream);
  };
  EXPECT_EQ(StartUp(api, WideGraph(), {.training_sizes = {2}, .evaluation_sizes = {5}}), "");
  EXPECT_THAT(StartUp(api, WideGraph(), {.training_sizes = {3}}),
              Mentions("layer 3 (max_pool)", "training on 3 examples"));
  EXPECT_THAT(StartUp(api, WideGraph(), {.evaluation_sizes = {3, 4}}),
              Mentions("layer 3 (max_pool)", "evaluating on 3 examples"));
}

TEST(StartUp, NamesTheLayerThatIsCloseButDoesNotRepeat) {
  Api api = Table();
  api.launch.call = [](const cuda::Kernel& kernel, cudaStream_t stream) {
    static float drift = 0;
    cuda::Kernel changed = kernel;
    if (auto* moments = std::get_if<cuda::MeasureBatch>(&changed)) moments->eps += drift += 1e-7F;
    return Table().launch.call(changed, stream);
  };
  EXPECT_THAT(StartUp(api), Mentions("layer 1 (batch_norm)", "other bits"));
}

TEST(StartUp, RefusesStreamsThatDoNotWait) {
  Api api = Table();
  api.cudaStreamWaitEvent.call = [](auto... /*unused*/) { return cudaSuccess; };
  // On two GPUs, the stand-in would end the process before the check could speak.
  for (const int gpu : {0, 1}) {
    EXPECT_THAT(StartUp(api, WideGraph(), {}, {gpu}), Mentions("fails its start-up check"));
  }
}

TEST(StartUp, RefusesAWrongSum) {
  Api api = Table();
  api.launch.call = [](const cuda::Kernel& kernel, cudaStream_t stream) {
    cuda::Kernel changed = kernel;
    if (auto* sum = std::get_if<cuda::SumNodes>(&changed)) sum->size = 64;
    return Table().launch.call(changed, stream);
  };
  EXPECT_THAT(StartUp(api), Mentions("the sum of the gradients"));
}

TEST(StartUp, NamesTheCallThatFailedAndItsLayer) {
  Api api = Table();
  api.cudnnBackendExecute.call = [](auto... /*unused*/) { return CUDNN_STATUS_NOT_SUPPORTED; };
  EXPECT_THAT(StartUp(api),
              Mentions("GPU 0 failed in cudnnBackendExecute (not supported) at layer 0 (conv)"));
}

TEST(StartUp, NamesTheLayerWhoseKernelFailsOnlyOnceItRuns) {
  static bool failed = false;
  Api api = Table();
  api.launch.call = [](const cuda::Kernel& kernel, cudaStream_t stream) {
    failed = failed || std::holds_alternative<cuda::TakeMaxBackward>(kernel);
    return Table().launch.call(kernel, stream);
  };
  api.cudaStreamSynchronize.call = [](cudaStream_t stream) {
    return failed ? cudaErrorIllegalAddress : Table().cudaStreamSynchronize.call(stream);
  };
  EXPECT_THAT(StartUp(api), Mentions("failed in cudaStreamSynchronize", "at layer 3 (max_pool)"));
}

TEST(StartUp, RefusesBf16OnAGpuThatLacksIt) {
  Api api = Table();
  api.cudaGetDeviceProperties.call = [](cudaDeviceProp* properties, int gpu) {
    const cudaError_t error = Table().cudaGetDeviceProperties.call(properties, gpu);
    properties->major = 7;
    return error;
  };
  EXPECT_THAT(StartUp(api, WideGraph(), {.precision = proto::BF16}),
              Mentions("capability 8.0", "precision: fp32"));
}

TEST(StartUp, RefusesGpusOfTwoModels) {
  Api api = Table();
  api.cudaGetDeviceProperties.call = [](cudaDeviceProp* properties, int gpu) {
    const cudaError_t error = Table().cudaGetDeviceProperties.call(properties, gpu);
    properties->multiProcessorCount += gpu;
    return error;
  };
  EXPECT_THAT(StartUp(api), Mentions("with 2 SMs", "with 3 SMs", "--gpus"));
}

TEST(StartUp, NeedsNcclOnlyForSeveralGpus) {
  Api api = Table();
  api.nccl = absl::NotFoundError("libnccl is missing");
  api.ncclCommInitAll.call = nullptr;
  EXPECT_THAT(StartUp(api), Mentions("libnccl is missing", "one GPU with --gpus"));
  EXPECT_THAT(Trainer(CudaBackend(api, {1}), WideGraph(), {.lanes = 2}).Step(0),
              SameBitsAs(Trainer(CudaBackend(Table(), {0}), WideGraph(), {}).Step(0)));
}

}  // namespace
}  // namespace tally
