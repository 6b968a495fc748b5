#include "cuda/api.h"

#include <csignal>
#include <cstdlib>
#include <string>

#include "absl/base/attributes.h"
#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "common/base/errors.h"
#include "cuda/launch.h"

#define TALLY_LINK(name) api.name.call = &::name;
#define TALLY_LOAD(name) RETURN_IF_ERROR(library.Find(api.name.symbol, api.name.call));

namespace tally::cuda {
namespace {

constexpr int kCudaMajor = CUDART_VERSION / 1000;

absl::StatusOr<Library> Open(std::string_view stem, int major, const std::string& pip_package) {
  return Library::Open(absl::StrCat("lib", stem, ".so.", major), pip_package, UsualFolders());
}

absl::Status LoadCublas(Api& api) {
  ASSIGN_OR_RETURN(const Library library, Open("cublasLt", CUBLAS_VER_MAJOR, "nvidia-cublas"));
  TALLY_CUBLAS_FUNCTIONS(TALLY_LOAD)
  return absl::OkStatus();
}

std::string CudnnPackage() { return absl::StrCat("nvidia-cudnn-cu", kCudaMajor); }

absl::Status LoadCudnn(Api& api) {
  // cuDNN compiles some engines with it, and does without them if it is missing.
  Open("nvrtc", kCudaMajor, "nvidia-cuda-nvrtc").IgnoreError();
  ASSIGN_OR_RETURN(const Library library, Open("cudnn", CUDNN_MAJOR, CudnnPackage()));
  TALLY_CUDNN_FUNCTIONS(TALLY_LOAD)
  return LoadCudnnParts(library);
}

absl::Status LoadNccl(Api& api) {
  ASSIGN_OR_RETURN(const Library library,
                   Open("nccl", NCCL_MAJOR, absl::StrCat("nvidia-nccl-cu", kCudaMajor)));
  TALLY_NCCL_FUNCTIONS(TALLY_LOAD)
  return absl::OkStatus();
}

absl::StatusOr<Api> MakeHostApi() {
  // The driver starts threads, which inherit this mask. They must not take signals that the local
  // launcher waits for.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };

  // The job decides the precision, and these would change it on one host.
  for (const char* name : {"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION"})
    unsetenv(name);

  Api api = RuntimeApi();
  RETURN_IF_ERROR(CountGpus(api).status());
  RETURN_IF_ERROR(LoadLibraries(api));
  return api;
}

}  // namespace

ABSL_ATTRIBUTE_WEAK absl::StatusOr<const Api*> HostApi() {
  static const absl::NoDestructor<absl::StatusOr<Api>> api(MakeHostApi());
  RETURN_IF_ERROR(api->status());
  return &api->value();
}

Api RuntimeApi() {
  Api api;
  TALLY_CUDART_FUNCTIONS(TALLY_LINK)
  TALLY_LINK(cudaMalloc)
  TALLY_LINK(cudaHostAlloc)
  api.launch.call = &LaunchKernel;
  return api;
}

absl::StatusOr<int> CountGpus(const Api& api) {
  int count = 0;
  const cudaError_t error = api.cudaGetDeviceCount.call(&count);
  if (error == cudaSuccess && count > 0) return count;
  if (error == cudaSuccess || error == cudaErrorNoDevice) {
    return InputError("no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  int driver = 0;
  api.cudaDriverGetVersion.call(&driver);
  if (driver == 0) {
    return InputError("no NVIDIA driver was found; install one that supports CUDA ", kCudaMajor);
  }
  if (error == cudaErrorInsufficientDriver) {
    return InputError("the NVIDIA driver supports only CUDA ", driver / 1000, ".",
                      driver % 1000 / 10, "; install one that supports CUDA ", kCudaMajor);
  }
  return InputError("the NVIDIA driver does not start (", api.cudaGetErrorString.call(error),
                    "); check nvidia-smi");
}

absl::Status LoadCudnnParts(const Library& cudnn) {
  for (const char* part :
       {"graph", "heuristic", "engines_precompiled", "engines_runtime_compiled", "ops", "cnn"}) {
    RETURN_IF_ERROR(
        cudnn.OpenBeside(absl::StrCat("libcudnn_", part, ".so.", CUDNN_MAJOR), CudnnPackage()));
  }
  return absl::OkStatus();
}

absl::Status LoadLibraries(Api& api) {
  RETURN_IF_ERROR(LoadCublas(api));  // First, since cuDNN uses it without knowing where it is.
  RETURN_IF_ERROR(LoadCudnn(api));
  api.nccl = LoadNccl(api);
  return absl::OkStatus();
}

}  // namespace tally::cuda
