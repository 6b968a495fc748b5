#include "cuda/operators.h"

namespace tally::cuda {
namespace {

// A dense row-major matrix, or its transpose. `rows` and `columns` are as the product sees them.
struct Matrix {
  const float* data;
  int rows;
  int columns;
  bool transposed = false;

  Matrix Transposed() const { return {data, columns, rows, !transposed}; }
  cublasOperation_t operation() const { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }
  int stride() const { return transposed ? rows : columns; }
};

class Linear final : public Operator {
 public:
  Linear(int weight, const Site& site) : Operator(site), weight_(weight) {}

  void Forward(const Pass& pass) override {
    Multiply(Rows(site().x, site().in, pass), Weight(pass).Transposed(), site().y);
  }

  void Backward(const Pass& pass) override {
    const Matrix dy = Rows(site().dy, site().out, pass);
    if (site().trains) {
      Multiply(dy.Transposed(), Rows(site().x, site().in, pass), pass.Gradient(weight_));
    }
    if (site().dx != nullptr) Multiply(dy, Weight(pass), site().dx);
  }

 private:
  static Matrix Rows(const float* value, Image image, const Pass& pass) {
    return {value, static_cast<int>(pass.examples), image.channels};
  }
  Matrix Weight(const Pass& pass) const {
    return {pass.Weight(weight_), site().out.channels, site().in.channels};
  }

  // cuBLAS is column-major, so it sees each matrix transposed. It is asked for b' a' = (a b)'.
  void Multiply(const Matrix& a, const Matrix& b, float* product) const {
    const float one = 1;
    const float zero = 0;
    gpu().Call(&Api::cublasSgemm, lane().cublas(), b.operation(), a.operation(), b.columns, a.rows,
               a.columns, &one, b.data, b.stride(), a.data, a.stride(), &zero, product, b.columns);
  }

  int weight_;
};

}  // namespace

OperatorPtr Plan(const op::Linear& op, const Site& site, const CompileOptions& options) {
  return WithBias(std::make_unique<Linear>(op.weight, site), op.bias, site, options);
}

}  // namespace tally::cuda
