#pragma once

#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nccl.h>

#include <cublas_v2.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cuda/kernels/kernel.h"

// Every function of NVIDIA's that tally calls, by library. Each list applies X to its names.

#define TALLY_CUDART_FUNCTIONS(X) \
  X(cudaDriverGetVersion)         \
  X(cudaEventCreateWithFlags)     \
  X(cudaEventDestroy)             \
  X(cudaEventRecord)              \
  X(cudaEventSynchronize)         \
  X(cudaFree)                     \
  X(cudaFreeHost)                 \
  X(cudaGetDeviceCount)           \
  X(cudaGetDeviceProperties)      \
  X(cudaGetErrorString)           \
  X(cudaMemGetInfo)               \
  X(cudaMemcpyAsync)              \
  X(cudaMemsetAsync)              \
  X(cudaSetDevice)                \
  X(cudaStreamCreateWithFlags)    \
  X(cudaStreamDestroy)            \
  X(cudaStreamSynchronize)        \
  X(cudaStreamWaitEvent)

#define TALLY_CUBLAS_FUNCTIONS(X) \
  X(cublasCreate)                 \
  X(cublasDestroy)                \
  X(cublasGetProperty)            \
  X(cublasGetStatusString)        \
  X(cublasSetMathMode)            \
  X(cublasSetStream)              \
  X(cublasSetWorkspace)           \
  X(cublasSgemm)

#define TALLY_CUDNN_FUNCTIONS(X)                    \
  X(cudnnConvolutionBackwardData)                   \
  X(cudnnConvolutionBackwardFilter)                 \
  X(cudnnConvolutionForward)                        \
  X(cudnnCreate)                                    \
  X(cudnnCreateConvolutionDescriptor)               \
  X(cudnnCreateFilterDescriptor)                    \
  X(cudnnCreateTensorDescriptor)                    \
  X(cudnnDestroy)                                   \
  X(cudnnDestroyConvolutionDescriptor)              \
  X(cudnnDestroyFilterDescriptor)                   \
  X(cudnnDestroyTensorDescriptor)                   \
  X(cudnnGetConvolutionBackwardDataWorkspaceSize)   \
  X(cudnnGetConvolutionBackwardFilterWorkspaceSize) \
  X(cudnnGetConvolutionForwardWorkspaceSize)        \
  X(cudnnGetErrorString)                            \
  X(cudnnGetProperty)                               \
  X(cudnnSetConvolution2dDescriptor)                \
  X(cudnnSetConvolutionGroupCount)                  \
  X(cudnnSetConvolutionMathType)                    \
  X(cudnnSetFilter4dDescriptor)                     \
  X(cudnnSetStream)                                 \
  X(cudnnSetTensor4dDescriptor)

#define TALLY_NCCL_FUNCTIONS(X) \
  X(ncclBroadcast)              \
  X(ncclCommDestroy)            \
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
// cuBLAS's names are macros, which the second step expands before it quotes them.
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

  Function<cudaError_t(const Kernel&, int, cudaStream_t)> launch{"a kernel's launch"};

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

}  // namespace tally::cuda
