#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nccl.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cuda/kernels/kernel.h"
#include "cuda/library.h"

// Every function of NVIDIA's that tally calls, by library. Each list applies X to its names.

#define TALLY_CUDART_FUNCTIONS(X)  \
  X(cudaDriverGetVersion)          \
  X(cudaEventCreateWithFlags)      \
  X(cudaEventDestroy)              \
  X(cudaEventElapsedTime)          \
  X(cudaEventQuery)                \
  X(cudaEventRecordWithFlags)      \
  X(cudaEventSynchronize)          \
  X(cudaFree)                      \
  X(cudaFreeHost)                  \
  X(cudaGetDeviceCount)            \
  X(cudaGetDeviceProperties)       \
  X(cudaGetErrorString)            \
  X(cudaGraphDestroy)              \
  X(cudaGraphExecDestroy)          \
  X(cudaGraphInstantiateWithFlags) \
  X(cudaGraphLaunch)               \
  X(cudaMemGetInfo)                \
  X(cudaMemcpyAsync)               \
  X(cudaMemsetAsync)               \
  X(cudaSetDevice)                 \
  X(cudaStreamBeginCapture)        \
  X(cudaStreamCreateWithFlags)     \
  X(cudaStreamDestroy)             \
  X(cudaStreamEndCapture)          \
  X(cudaStreamSynchronize)         \
  X(cudaStreamWaitEvent)

#define TALLY_CUBLAS_FUNCTIONS(X)         \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtGetProperty)                  \
  X(cublasLtGetStatusString)              \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatrixLayoutSetAttribute)

#define TALLY_CUDNN_FUNCTIONS(X)   \
  X(cudnnBackendCreateDescriptor)  \
  X(cudnnBackendDestroyDescriptor) \
  X(cudnnBackendExecute)           \
  X(cudnnBackendFinalize)          \
  X(cudnnBackendGetAttribute)      \
  X(cudnnBackendSetAttribute)      \
  X(cudnnCreate)                   \
  X(cudnnDestroy)                  \
  X(cudnnGetErrorString)           \
  X(cudnnGetProperty)              \
  X(cudnnSetStream)

#define TALLY_NCCL_FUNCTIONS(X) \
  X(ncclCommAbort)              \
  X(ncclCommDestroy)            \
  X(ncclCommGetAsyncError)      \
  X(ncclCommInitAll)            \
  X(ncclGetErrorString)         \
  X(ncclGroupEnd)               \
  X(ncclGroupStart)             \
  X(ncclRecv)                   \
  X(ncclSend)

namespace tally::cuda {

template <typename Signature>
struct Function {
  const char* symbol;
  Signature* call = nullptr;
};

// The table through which the back end reaches a GPU. Since nothing but cudart is linked, the
// program starts on hosts that have none of these libraries.
struct Api {
// Some names are macros, which the second step expands before it quotes them.
#define TALLY_DECLARE(name) TALLY_DECLARE_SYMBOL(name)
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name that is declared.
#define TALLY_DECLARE_SYMBOL(symbol) Function<decltype(::symbol)> symbol{#symbol};
  TALLY_CUDART_FUNCTIONS(TALLY_DECLARE)
  TALLY_CUBLAS_FUNCTIONS(TALLY_DECLARE)
  TALLY_CUDNN_FUNCTIONS(TALLY_DECLARE)
  TALLY_NCCL_FUNCTIONS(TALLY_DECLARE)
#undef TALLY_DECLARE
#undef TALLY_DECLARE_SYMBOL

  // The headers overload these two, so decltype cannot name them.
  Function<cudaError_t(void**, size_t)> cudaMalloc{"cudaMalloc"};
  Function<cudaError_t(void**, size_t, unsigned)> cudaHostAlloc{"cudaHostAlloc"};

  Function<cudaError_t(const Kernel&, cudaStream_t)> launch{"a kernel's launch"};

  // Why NCCL's functions are null, if they are. One GPU does without them.
  absl::Status nccl;
};

// The table of this host, which lives as long as the process; or why the host has no usable one.
// The symbol is weak, so that a test program can be linked with another table.
absl::StatusOr<const Api*> HostApi();

// The steps that HostApi takes. The second fails unless there is a GPU.
Api RuntimeApi();
absl::StatusOr<int> CountGpus(const Api& api);
absl::Status LoadLibraries(Api& api);
// cuDNN loads its own parts late, and ends the process if one is missing. This loads them now.
absl::Status LoadCudnnParts(const Library& cudnn);

}  // namespace tally::cuda
