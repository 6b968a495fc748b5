#include "cuda/products/cublas.h"

#include <cstdint>
#include <utility>

namespace tally::cuda {
namespace {

// What NVIDIA asks for on Hopper. With less, the best kernels there are passed over.
constexpr uint64_t kMostWorkspace = 32 << 20;

cudaDataType DataTypeOf(Type type) { return type == Type::kFloat ? CUDA_R_32F : CUDA_R_16BF; }

cublasLtEpilogue_t EpilogueOf(const MatrixProduct& product) {
  if (product.bias) return product.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  return product.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
}

cublasOperation_t OperationOf(MatrixProduct::Operand operand) {
  return operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// cuBLAS is column-major, so it sees every matrix transposed. It computes d = op(a) op(b), where a
// is our right factor, and b our left one.
class Matmul final : public MatrixPlan {
 public:
  Matmul(Stream& stream, cublasLtHandle_t handle, const MatrixProduct& product)
      : stream_(stream),
        handle_(handle),
        beta_(product.adds ? 1 : 0),
        how_(gpu().Create(&Api::cublasLtMatmulDescCreate, &Api::cublasLtMatmulDescDestroy,
                          product.tf32 && product.left.type == Type::kFloat
                              ? CUBLAS_COMPUTE_32F_FAST_TF32
                              : CUBLAS_COMPUTE_32F,
                          CUDA_R_32F)),
        a_(Describe(product.matrices, product.depth, product.columns, product.right)),
        b_(Describe(product.matrices, product.rows, product.depth, product.left)),
        d_(Describe(product.matrices, product.rows, product.columns, product.result)) {
    Set(CUBLASLT_MATMUL_DESC_TRANSA, OperationOf(product.right));
    Set(CUBLASLT_MATMUL_DESC_TRANSB, OperationOf(product.left));
    Set(CUBLASLT_MATMUL_DESC_EPILOGUE, EpilogueOf(product));
  }

  // Takes the heuristics' first answer, if they have one.
  bool Choose() {
    const auto preference =
        gpu().Create(&Api::cublasLtMatmulPreferenceCreate, &Api::cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      gpu().Call(&Api::cublasLtMatmulPreferenceSetAttribute, preference.get(), name, &value,
                 sizeof value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
    // The other ways to split a long sum add its parts in the result's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    int found = 0;
    return gpu().Try(&Api::cublasLtMatmulAlgoGetHeuristic, handle_, how_.get(), a_.get(), b_.get(),
                     d_.get(), d_.get(), preference.get(), 1, &chosen_, &found) &&
           found > 0;
  }

  size_t workspace_bytes() const override { return chosen_.workspaceSize; }

  void Run(const MatrixArrays& arrays, void* workspace) const override {
    const float one = 1;
    if (arrays.bias != nullptr) Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, arrays.bias);
    gpu().Call(&Api::cublasLtMatmul, handle_, how_.get(), &one, arrays.right, a_.get(), arrays.left,
               b_.get(), &beta_, arrays.result, d_.get(), arrays.result, d_.get(), &chosen_.algo,
               workspace, workspace_bytes(), stream_.get());
  }

 private:
  const Gpu& gpu() const { return stream_.gpu(); }

  // `rows` and `columns` are as the matrix stands in our product.
  Owned<cublasLtMatrixLayout_t> Describe(int32_t matrices, int rows, int columns,
                                         MatrixProduct::Operand operand) const {
    if (operand.transposed) std::swap(rows, columns);
    auto layout = gpu().Create(&Api::cublasLtMatrixLayoutCreate, &Api::cublasLtMatrixLayoutDestroy,
                               DataTypeOf(operand.type), columns, rows, columns);
    if (matrices == 1) return layout;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      gpu().Call(&Api::cublasLtMatrixLayoutSetAttribute, layout.get(), name, &value, sizeof value);
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, matrices);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.stride);
    return layout;
  }

  template <typename T>
  void Set(cublasLtMatmulDescAttributes_t name, T value) const {
    gpu().Call(&Api::cublasLtMatmulDescSetAttribute, how_.get(), name,
               static_cast<const void*>(&value), sizeof(T));
  }

  Stream& stream_;
  cublasLtHandle_t handle_;
  float beta_;
  Owned<cublasLtMatmulDesc_t> how_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> d_;
  cublasLtMatmulHeuristicResult_t chosen_{};
};

class CublasLibrary final : public MatrixLibrary {
 public:
  explicit CublasLibrary(Stream& stream)
      : stream_(stream),
        handle_(stream.gpu().Create(&Api::cublasLtCreate, &Api::cublasLtDestroy)) {}

  std::unique_ptr<MatrixPlan> Plan(const MatrixProduct& product) const override {
    auto matmul = std::make_unique<Matmul>(stream_, handle_.get(), product);
    return matmul->Choose() ? std::move(matmul) : nullptr;
  }

 private:
  Stream& stream_;
  Owned<cublasLtHandle_t> handle_;
};

}  // namespace

std::unique_ptr<MatrixLibrary> Cublas(Stream& stream) {
  return std::make_unique<CublasLibrary>(stream);
}

}  // namespace tally::cuda
