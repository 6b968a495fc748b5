#include <algorithm>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "tests/gpu/stand_in/libraries.h"
#include "tests/gpu/stand_in/rack.h"

struct cublasLtContext {  // NOLINT(readability-identifier-naming): what cublasLtHandle_t points to.
  int gpu;
};

namespace tally::cuda::stand_in {
namespace {

constexpr size_t kWorkspace = 1024;

// cuBLASLt's other handles point to plain bytes.

// Column-major, with no gaps.
struct Matrix {
  Type type;
  int64_t rows;
  int64_t columns;
  int32_t count = 1;
  int64_t stride = 0;

  Numbers Of(const void* first, int64_t index) const {
    return {const_cast<char*>(static_cast<const char*>(first)) + index * stride * BytesOf(type),
            type};
  }
};

struct Matmul {
  bool tf32;
  cublasOperation_t op_a = CUBLAS_OP_N;
  cublasOperation_t op_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <typename T, typename Handle>
cublasStatus_t Create(Handle* handle, T thing) {
  *handle = reinterpret_cast<Handle>(TheRack().Make(thing));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Destroy(void* handle) {
  delete static_cast<T*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
T& As(void* handle) {
  return *static_cast<T*>(handle);
}

template <typename T>
cublasStatus_t Assign(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  field = *static_cast<const T*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

// op(matrix), as it stands in a product.
Matrix Seen(Matrix matrix, cublasOperation_t op) {
  if (op != CUBLAS_OP_N) std::swap(matrix.rows, matrix.columns);
  return matrix;
}

bool Agree(const Matmul& how, const Matrix& a, const Matrix& b, const Matrix& d) {
  const Matrix left = Seen(a, how.op_a);
  const Matrix right = Seen(b, how.op_b);
  return left.rows == d.rows && left.columns == right.rows && right.columns == d.columns &&
         a.count == d.count && b.count == d.count &&
         (d.count == 1 || d.stride >= d.rows * d.columns) && a.type == b.type &&
         (d.type == a.type || d.type == Type::kFloat) && (!how.tf32 || a.type == Type::kFloat);
}

// op(matrix), column-major.
std::vector<float> Read(Numbers data, const Matrix& matrix, cublasOperation_t op, bool tf32) {
  const std::vector<float> stored = Factors(data, matrix.rows * matrix.columns, tf32);
  std::vector<float> seen = stored;
  for (int64_t column = 0; op != CUBLAS_OP_N && column < matrix.columns; ++column) {
    for (int64_t row = 0; row < matrix.rows; ++row)
      seen[row * matrix.columns + column] = stored[column * matrix.rows + row];
  }
  return seen;
}

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "an invalid value"; }

cublasStatus_t cublasLtGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return Create(handle, cublasLtContext{Rack::Current()});
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return Destroy<cublasLtContext>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  if (std::cmp_not_equal(leading, rows) || (type != CUDA_R_32F && type != CUDA_R_16BF))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  return Create(layout, Matrix{type == CUDA_R_32F ? Type::kFloat : Type::kBfloat16, leading,
                               static_cast<int64_t>(columns)});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Destroy<Matrix>(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  auto& matrix = As<Matrix>(layout);
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return Assign(matrix.count, value, bytes);
  if (name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
    return Assign(matrix.stride, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* how, cublasComputeType_t compute,
                                        cudaDataType scale) {
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if ((!tf32 && compute != CUBLAS_COMPUTE_32F) || scale != CUDA_R_32F)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  return Create(how, Matmul{tf32});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t how) { return Destroy<Matmul>(how); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  auto& how = As<Matmul>(handle);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return Assign(how.op_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return Assign(how.op_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return Assign(how.epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return Assign(how.bias, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return Create(preference, Preference{});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  auto& preference = As<Preference>(handle);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return Assign(preference.workspace, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return Assign(preference.reductions, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t /*c*/,
                                              cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*most*/,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  CHECK_EQ(As<Preference>(preference).reductions, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
      << "sums may lose precision";
  CHECK(Agree(As<Matmul>(how), As<Matrix>(a), As<Matrix>(b), As<Matrix>(d)));
  results[0] = {.workspaceSize = kWorkspace};
  *found = As<Preference>(preference).workspace >= kWorkspace ? 1 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

// d = epilogue(op(a) op(b) + beta c).
cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  CHECK_EQ(handle->gpu, stream->gpu) << "the handle is another GPU's";
  const bool adds = *static_cast<const float*>(beta) == 1;
  CHECK(*static_cast<const float*>(alpha) == 1 &&
        (adds ? c == d : *static_cast<const float*>(beta) == 0))
      << "only these are played";
  for (const void* array : std::initializer_list<const void*>{a, b, d, workspace}) {
    CHECK_EQ(reinterpret_cast<uintptr_t>(array) % 256, 0U)
        << "the heuristics assume this alignment";
  }
  if (algorithm == nullptr || workspace_bytes < kWorkspace) return CUBLAS_STATUS_INVALID_VALUE;
  CHECK_EQ(TheRack().OwnerOf(workspace, workspace_bytes), handle->gpu);
  TheRack().Launch(stream, [=, how = As<Matmul>(description), left = As<Matrix>(a_layout),
                            right = As<Matrix>(b_layout), result = As<Matrix>(d_layout)] {
    Poison(workspace, workspace_bytes);
    for (int index = 0; index < result.count; ++index) {
      const std::vector<float> columns = Read(left.Of(a, index), left, how.op_a, how.tf32);
      const std::vector<float> factors = Read(right.Of(b, index), right, how.op_b, how.tf32);
      const int64_t depth = Seen(left, how.op_a).columns;
      std::vector<float> sums(result.rows * result.columns);
      if (adds) sums = Read(result.Of(d, index), result, CUBLAS_OP_N, /*tf32=*/false);
      for (int64_t column = 0; column < result.columns; ++column) {
        for (int64_t i = 0; i < depth; ++i) {
          AddMultiple(factors[column * depth + i], &columns[i * result.rows], result.rows,
                      &sums[column * result.rows]);
        }
      }
      const bool biased = (how.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0;
      CHECK(!biased || how.bias != nullptr);
      Epilogue{{biased ? how.bias : nullptr, result.type},
               (how.epilogue & CUBLASLT_EPILOGUE_RELU) != 0}
          .Store(sums, result.rows, result.Of(d, index));
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

void InstallCublas(Api& api) { TALLY_CUBLAS_FUNCTIONS(TALLY_INSTALL) }

}  // namespace tally::cuda::stand_in
