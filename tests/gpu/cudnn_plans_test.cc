// Plans convolutions with NVIDIA's own cuDNN, which needs no GPU for that if it is given a
// description of one. Nothing is run. Engines that are compiled at run time need a driver, and are
// passed over without one, so a real GPU may choose others.

#include <memory>
#include <string>
#include <tuple>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cuda/slice/slice_plan.h"
#include "model/builder.h"
#include "tests/conformance/conformance.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally::cuda {
namespace {

// From NVIDIA's data sheets.
struct Described {
  const char* name;
  int capability;  // 750 for 7.5.
  int multiprocessors;
  int l2_mib;
  int threads;  // For each multiprocessor, like the next two.
  int blocks;
  int shared_kib;  // That one block may have.

  std::string Json() const {
    return absl::StrFormat(
        R"({"deviceName": "%s", "deviceVer": %d, "driverVer": 13000, "multiProcessorCount": %d,
            "l2CacheSize": %d, "totalGlobalMem": 16000000000, "smClockRateKHz": 1500000,
            "memClockRateKHz": 2000000, "warpSize": 32, "maxGridSize": [2147483647, 65535, 65535],
            "maxBlockSize": [1024, 1024, 64], "maxThreadsPerBlock": 1024, "maxThreadsPerSM": %d,
            "maxCtasPerSM": %d, "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
            "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": %d,
            "reservedSharedMemoryPerBlock": %d, "supportCoopLaunch": 1, "isTccDriver": 0,
            "pciDeviceId": 0, "cudaDeviceId": 0})",
        name, capability, multiprocessors, l2_mib << 20, threads, blocks, shared_kib << 10,
        capability >= 800 ? 1024 : 0);
  }
  friend void PrintTo(const Described& gpu, std::ostream* out) { *out << gpu.name; }
};
constexpr Described kH100{"H100", 900, 132, 50, 2048, 32, 227};
constexpr Described kA100{"A100", 800, 108, 40, 2048, 32, 163};
constexpr Described kT4{"T4", 750, 40, 4, 1024, 16, 64};

Api real;
cudnnBackendDescriptor_t device = nullptr;

// The stand-in with the real cuDNN, which gets `device` wherever it would get a handle.
Api WithRealCudnn() {
  Api api = stand_in::Table();
  api.cudnnBackendCreateDescriptor.call = [](cudnnBackendDescriptorType_t type,
                                             cudnnBackendDescriptor_t* made) {
    const cudnnStatus_t status = real.cudnnBackendCreateDescriptor.call(type, made);
    if (status != CUDNN_STATUS_SUCCESS || type != CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
      return status;
    return real.cudnnBackendSetAttribute.call(*made, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                                              CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                              static_cast<void*>(&device));
  };
  api.cudnnBackendSetAttribute.call = [](auto descriptor, auto name, auto kind, int64_t count,
                                         const void* values) {
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
    if (name != CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
      return real.cudnnBackendSetAttribute.call(descriptor, name, kind, count, values);
    return real.cudnnBackendSetAttribute.call(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP,
                                              CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                              static_cast<void*>(&device));
  };
  api.cudnnBackendDestroyDescriptor = real.cudnnBackendDestroyDescriptor;
  api.cudnnBackendFinalize = real.cudnnBackendFinalize;
  api.cudnnBackendGetAttribute = real.cudnnBackendGetAttribute;
  api.cudnnGetErrorString = real.cudnnGetErrorString;
  return api;
}

// The GPU, and the job's precision.
class RealCudnn : public ::testing::TestWithParam<std::tuple<Described, std::string>> {
 protected:
  void SetUp() override {
    const absl::Status loaded = LoadLibraries(real);
    if (absl::StrContains(loaded.message(), "cannot be loaded")) GTEST_SKIP() << loaded.message();
    ASSERT_EQ(loaded, absl::OkStatus());
    const std::string json = std::get<Described>(GetParam()).Json();
    real.cudnnBackendCreateDescriptor.call(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device);
    real.cudnnBackendSetAttribute.call(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                       CUDNN_TYPE_CHAR, std::ssize(json), json.data());
    ASSERT_EQ(real.cudnnBackendFinalize.call(device), CUDNN_STATUS_SUCCESS);
  }
  void TearDown() override {
    if (device != nullptr) real.cudnnBackendDestroyDescriptor.call(std::exchange(device, nullptr));
  }

  // The layers that are left to our own slow kernels.
  static std::vector<std::string> Unplanned(const Graph& graph, const std::set<int64_t>& sizes) {
    const auto& precision = std::get<std::string>(GetParam());
    const CompileOptions options{.training_sizes = sizes,
                                 .tf32 = precision == "tf32",
                                 .precision = precision == "bf16" ? proto::BF16 : proto::FP32};
    const Api api = WithRealCudnn();
    const Gpu gpu = Gpu::Group(api, {0})[0];
    const SlicePlan plan(PlanForGpus(graph, options), gpu, {});
    EXPECT_EQ(gpu.status(), absl::OkStatus());
    return plan.Warnings();
  }
};

std::string NameOf(const ::testing::TestParamInfo<RealCudnn::ParamType>& info) {
  return std::get<Described>(info.param).name + std::get<std::string>(info.param);
}
INSTANTIATE_TEST_SUITE_P(Recent, RealCudnn,
                         ::testing::Combine(::testing::Values(kH100, kA100),
                                            ::testing::Values("fp32", "tf32", "bf16")),
                         NameOf);
INSTANTIATE_TEST_SUITE_P(WithoutBf16, RealCudnn,
                         ::testing::Combine(::testing::Values(kT4),
                                            ::testing::Values("fp32", "tf32")),
                         NameOf);

TEST_P(RealCudnn, PlansEveryConvolutionOfThePresets) {
  for (const char* preset : {"resnet18", "resnet34", "resnet50", "vgg16_bn"}) {
    for (const auto [side, slice] : {std::pair(32, 512), {224, 128}}) {
      const Graph graph = Must(BuildGraph(SampleJob({absl::StrFormat(
          "model={input: [3, %d, %d], preset: {name: %s, classes: 10}}", side, side, preset)})));
      EXPECT_THAT(Unplanned(graph, {slice}), ::testing::IsEmpty()) << preset << " on " << side;
    }
  }
}

TEST_P(RealCudnn, PlansEveryConvolutionOfTheConformanceSuite) {
  for (const ConformanceCase& test : ConformanceCases()) {
    EXPECT_THAT(Unplanned(GraphOf(test), {1, 5, 32}), ::testing::IsEmpty()) << test.name;
  }
}

}  // namespace

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Conformance);

}  // namespace tally::cuda
