#include <algorithm>

#include "absl/log/check.h"
#include "tests/gpu/stand_in/libraries.h"
#include "tests/gpu/stand_in/rack.h"

struct cublasContext {  // NOLINT(readability-identifier-naming): what cublasHandle_t points to.
  int gpu;
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
  bool tf32 = false;
};

namespace tally::cuda::stand_in {
namespace {

// op(X), where X is column-major and its columns start `leading` floats apart.
struct Operand {
  const float* data;
  int64_t leading;
  cublasOperation_t op;

  float At(int64_t row, int64_t column) const {
    return op == CUBLAS_OP_N ? data[row + column * leading] : data[column + row * leading];
  }
  bool CanBe(int rows, int columns) const {
    return leading >= std::max(1, op == CUBLAS_OP_N ? rows : columns);
  }
};

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "an invalid value"; }

cublasStatus_t cublasGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = TheRack().Make(cublasContext{.gpu = Rack::Current()});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  CHECK_EQ(handle->gpu, stream->gpu) << "the handle is another GPU's";
  handle->stream = stream;
  handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  CHECK_EQ(TheRack().OwnerOf(workspace, bytes), handle->gpu);
  handle->has_workspace = true;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH;
  return CUBLAS_STATUS_SUCCESS;
}

// C = alpha op(A) op(B) + beta C, where C is m by n and op(A) is m by k.
cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float* alpha,
                           const float* a, int lda, const float* b, int ldb, const float* beta,
                           float* c, int ldc) {
  CHECK(handle->has_workspace) << "streams that share cuBLAS's own workspace do not repeat";
  const Operand left{a, lda, transa};
  const Operand right{b, ldb, transb};
  if (std::min({m, n, k}) < 0 || !left.CanBe(m, k) || !right.CanBe(k, n) || ldc < std::max(1, m)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  TheRack().Queue(handle->stream, [=, blend = Blend{*alpha, *beta}, tf32 = handle->tf32] {
    for (int64_t column = 0; column < n; ++column) {
      for (int64_t row = 0; row < m; ++row) {
        double sum = 0;
        for (int64_t i = 0; i < k; ++i) {
          sum += Factor(left.At(row, i), tf32) * Factor(right.At(i, column), tf32);
        }
        blend.Store(sum, c[row + column * ldc]);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

void InstallCublas(Api& api) { TALLY_CUBLAS_FUNCTIONS(TALLY_INSTALL) }

}  // namespace tally::cuda::stand_in
