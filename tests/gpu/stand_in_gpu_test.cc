// What only the stand-in can show: faults put into its table, and what it counts. The program that
// this file makes also runs suite.cc.

#include <string>
#include <vector>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/discovery.h"
#include "model/builder.h"
#include "model/checked_backend.h"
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

TEST(CudaBackend, MakesNothingOnTheGpusOnceItHasRunAStep) {
  const Trainer trainer(CudaBackend(Table(), {0, 1}), WideGraph(), {.lanes = 2});
  const int64_t at_first = cuda::stand_in::ThingsMade();
  trainer.Step(0);
  const int64_t after_one = cuda::stand_in::ThingsMade();
  trainer.Step(1);
  EXPECT_GT(after_one, at_first);
  EXPECT_EQ(cuda::stand_in::ThingsMade(), after_one);
}

TEST(CudaBackend, Tf32ReachesBothLibraries) {
  for (const char* layers :
       {"conv: {channels: 3, kernel: 2}, flatten", "flatten, linear: {features: 3}"}) {
    const Graph graph = Must(BuildGraph(JobWithModel("[2, 2, 2]", layers)));
    const CudaBackend backend(Table(), {0});
    EXPECT_NE(Trainer(backend, graph, {.tf32 = true}).Step(0), Trainer(backend, graph, {}).Step(0));
  }
}

// What a worker says as it starts two lanes with this table.
std::string StartUp(const Api& api, const Graph& graph = WideGraph(), bool tf32 = false,
                    const std::vector<int>& gpus = {0, 1}) {
  const CheckedBackend backend(std::make_unique<CudaBackend>(api, gpus),
                               std::make_unique<CpuBackend>());
  const auto program = backend.Compile(graph, {.lanes = 2, .training_sizes = {4}, .tf32 = tf32});
  return std::string(program.status().message());
}

TEST(StartUp, NamesTheLayerWhoseProductIsTransposed) {
  Api api = Table();
  api.cublasSgemm.call = [](cublasHandle_t handle, cublasOperation_t a, cublasOperation_t b, int m,
                            int n, int k, auto... rest) {
    if (m == k && a == CUBLAS_OP_N && b == CUBLAS_OP_N) a = CUBLAS_OP_T;  // Only for dx.
    return Table().cublasSgemm.call(handle, a, b, m, n, k, rest...);
  };
  const Graph graph = Must(BuildGraph(JobWithModel(
      "[5]", "linear: {features: 9}, tanh, linear: {features: 9}, relu, linear: {features: 3}")));
  for (const bool tf32 : {false, true}) {
    EXPECT_THAT(StartUp(api, graph, tf32), Mentions("layer 2 (linear)", "--device cpu"));
  }
}

TEST(StartUp, NamesTheLayerWhoseFiltersAreFlipped) {
  Api api = Table();
  api.cudnnSetConvolution2dDescriptor.call = [](cudnnConvolutionDescriptor_t conv, int pad_h,
                                                int pad_w, int u, int v, int dilation_h,
                                                int dilation_w, auto /*mode*/, auto type) {
    return Table().cudnnSetConvolution2dDescriptor.call(conv, pad_h, pad_w, u, v, dilation_h,
                                                        dilation_w, CUDNN_CONVOLUTION, type);
  };
  EXPECT_THAT(StartUp(api), Mentions("layer 0 (conv)", "from the CPU's"));
}

TEST(StartUp, NamesTheLayerThatIsCloseButDoesNotRepeat) {
  Api api = Table();
  api.launch.call = [](const cuda::Kernel& kernel, int count, cudaStream_t stream) {
    static float drift = 0;
    cuda::Kernel changed = kernel;
    if (auto* moments = std::get_if<cuda::MeasureMoments>(&changed)) moments->eps += drift += 1e-7F;
    return Table().launch.call(changed, count, stream);
  };
  EXPECT_THAT(StartUp(api), Mentions("layer 1 (batch_norm)", "other bits"));
}

TEST(StartUp, RefusesStreamsThatDoNotWait) {
  Api api = Table();
  api.cudaStreamWaitEvent.call = [](auto... /*unused*/) { return cudaSuccess; };
  // On two GPUs, the stand-in would end the process before the check could speak.
  for (const int gpu : {0, 1}) {
    EXPECT_THAT(StartUp(api, WideGraph(), /*tf32=*/false, {gpu}),
                Mentions("fails its start-up check"));
  }
}

TEST(StartUp, RefusesAWrongSum) {
  Api api = Table();
  api.launch.call = [](const cuda::Kernel& kernel, int count, cudaStream_t stream) {
    const bool adds = std::holds_alternative<cuda::Sum>(kernel);
    return Table().launch.call(kernel, adds ? 1 : count, stream);
  };
  EXPECT_THAT(StartUp(api), Mentions("the sum of the gradients"));
}

TEST(StartUp, NamesTheCallThatFailed) {
  Api api = Table();
  api.cudnnConvolutionBackwardData.call = [](auto... /*unused*/) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  };
  EXPECT_THAT(StartUp(api), Mentions("GPU 0 failed in cudnnConvolutionBackwardData (not supp"));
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
  EXPECT_TRUE(Trainer(CudaBackend(api, {1}), WideGraph(), {.lanes = 2}).Step(0) ==
              Trainer(CudaBackend(Table(), {0}), WideGraph(), {}).Step(0));
}

}  // namespace
}  // namespace tally
