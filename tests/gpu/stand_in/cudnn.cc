#include <algorithm>

#include "absl/log/check.h"
#include "tests/gpu/stand_in/convolution.h"
#include "tests/gpu/stand_in/libraries.h"
#include "tests/gpu/stand_in/rack.h"

struct cudnnContext {  // NOLINT(readability-identifier-naming): what cudnnHandle_t points to.
  int gpu = tally::cuda::stand_in::Rack::Current();
  cudaStream_t stream = nullptr;
};

namespace tally::cuda::stand_in {
namespace {

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using How = cudnnConvolutionDescriptor_t;

template <typename T>
cudnnStatus_t Create(T** made) {
  *made = TheRack().Make(T{});
  return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t Destroy(T* made) {
  delete made;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* made) { return Create(made); }
cudnnStatus_t cudnnCreateTensorDescriptor(Tensor* made) { return Create(made); }
cudnnStatus_t cudnnCreateFilterDescriptor(Filter* made) { return Create(made); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(How* made) { return Create(made); }
cudnnStatus_t cudnnDestroy(cudnnHandle_t made) { return Destroy(made); }
cudnnStatus_t cudnnDestroyTensorDescriptor(Tensor made) { return Destroy(made); }
cudnnStatus_t cudnnDestroyFilterDescriptor(Filter made) { return Destroy(made); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(How made) { return Destroy(made); }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_NOT_SUPPORTED ? "not supported" : "a bad parameter";
}

cudnnStatus_t cudnnGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  CHECK_EQ(handle->gpu, stream->gpu) << "the handle is another GPU's";
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t CheckArray(cudnnDataType_t type, cudnnTensorFormat_t format, int least_extent) {
  if (least_extent <= 0) return CUDNN_STATUS_BAD_PARAM;
  const bool played = type == CUDNN_DATA_FLOAT && format == CUDNN_TENSOR_NCHW;
  return played ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(Tensor tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  *tensor = {n, c, {h, w}};
  return CheckArray(type, format, std::min({n, c, h, w}));
}

cudnnStatus_t cudnnSetFilter4dDescriptor(Filter filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  *filter = {k, c, {h, w}};
  return CheckArray(type, format, std::min({k, c, h, w}));
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(How how, int pad_h, int pad_w, int u, int v,
                                              int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t type) {
  *how = {{pad_h, pad_w}, {u, v}, {dilation_h, dilation_w}, mode == CUDNN_CONVOLUTION};
  return CheckArray(type, CUDNN_TENSOR_NCHW,
                    std::min({pad_h + 1, pad_w + 1, u, v, dilation_h, dilation_w}));
}

cudnnStatus_t cudnnSetConvolutionGroupCount(How how, int groups) {
  how->groups = groups;
  return groups > 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnSetConvolutionMathType(How how, cudnnMathType_t math) {
  how->tf32 = math != CUDNN_FMA_MATH;
  return CUDNN_STATUS_SUCCESS;
}

// One of the three directions, with its algorithm.
struct Job {
  Convolution conv;
  Convolution::Operand result;
  bool supported;
  bool needs_workspace = true;

  cudnnStatus_t Workspace(size_t* bytes) const {
    if (!conv.ShapesAgree()) return CUDNN_STATUS_BAD_PARAM;
    if (!supported) return CUDNN_STATUS_NOT_SUPPORTED;
    *bytes = needs_workspace ? sizeof(double) * conv.SizeOf(result) : 0;
    return CUDNN_STATUS_SUCCESS;
  }

  cudnnStatus_t Queue(cudnnHandle_t handle, const void* alpha, const void* beta,
                      std::array<const void*, 3> operands, void* workspace, size_t offered) const {
    size_t needed = 0;
    if (const cudnnStatus_t error = Workspace(&needed)) return error;
    if (offered < needed) return CUDNN_STATUS_BAD_PARAM;
    if (offered > 0) CHECK_EQ(TheRack().OwnerOf(workspace, offered), handle->gpu);
    const auto floats = [](const void* memory) { return static_cast<const float*>(memory); };
    const std::array arrays{floats(operands[0]), floats(operands[1]), floats(operands[2])};
    TheRack().Queue(handle->stream, [=, *this, blend = Blend{*floats(alpha), *floats(beta)}] {
      Poison(workspace, offered);
      conv.Compute(result, arrays, blend, const_cast<float*>(arrays[result]));
    });
    return CUDNN_STATUS_SUCCESS;
  }
};

// Only deterministic algorithms are played. As with the real library, the faster of the two forward
// ones does not take every shape; here, it is those of one pixel.
Job Forward(const Convolution& conv, cudnnConvolutionFwdAlgo_t algorithm) {
  if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM) {
    return {conv, Convolution::kY, true, /*needs_workspace=*/false};
  }
  return {conv, Convolution::kY,
          algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM &&
              conv.x.extent[0] * conv.x.extent[1] > 1};
}

Job ToInput(const Convolution& conv, cudnnConvolutionBwdDataAlgo_t algorithm) {
  return {conv, Convolution::kX, algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1};
}

Job ToFilter(const Convolution& conv, cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return {conv, Convolution::kW, algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1};
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t /*handle*/, Tensor x, Filter w,
                                                      How how, Tensor y,
                                                      cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
  return Forward({*x, *w, *how, *y}, algorithm).Workspace(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t /*handle*/, Filter w,
                                                           Tensor dy, How how, Tensor dx,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return ToInput({*dx, *w, *how, *dy}, algorithm).Workspace(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t /*handle*/, Tensor x, Tensor dy, How how, Filter dw,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return ToFilter({*x, *dw, *how, *dy}, algorithm).Workspace(bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Tensor x_shape,
                                      const void* x, Filter w_shape, const void* w, How how,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t bytes, const void* beta, Tensor y_shape, void* y) {
  return Forward({*x_shape, *w_shape, *how, *y_shape}, algorithm)
      .Queue(handle, alpha, beta, {x, w, y}, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter w_shape,
                                           const void* w, Tensor y_shape, const void* dy, How how,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta, Tensor x_shape,
                                           void* dx) {
  return ToInput({*x_shape, *w_shape, *how, *y_shape}, algorithm)
      .Queue(handle, alpha, beta, {dx, w, dy}, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             Tensor x_shape, const void* x, Tensor y_shape,
                                             const void* dy, How how,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta,
                                             Filter w_shape, void* dw) {
  return ToFilter({*x_shape, *w_shape, *how, *y_shape}, algorithm)
      .Queue(handle, alpha, beta, {x, dw, dy}, workspace, bytes);
}

}  // namespace

void InstallCudnn(Api& api) { TALLY_CUDNN_FUNCTIONS(TALLY_INSTALL) }

}  // namespace tally::cuda::stand_in
