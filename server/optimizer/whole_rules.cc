#include "server/optimizer/whole_rules.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "common/numbers/bfloat16.h"
#include "common/numbers/matrix_product.h"
#include "proto/plan.pb.h"
#include "server/optimizer/host_update.h"

namespace tally {
namespace {

using Vector = std::vector<float>;

Vector MeanGradient(const SegmentUpdate& update) {
  Vector gradient(update.size);
  for (int64_t i = 0; i < update.size; ++i) gradient[i] = update.sum[i] * update.to_mean;
  return gradient;
}

double RootMeanSquare(const float* values, int64_t size) {
  return std::sqrt(SumOfSquares({values, nullptr}, size) / static_cast<double>(size));
}

bool Descend(const SegmentUpdate& update, float shrink, float rate, const Vector& direction) {
  int failures = 0;
  for (int64_t i = 0; i < update.size; ++i) {
    update.new_weights[i] = update.weights[i] * shrink - rate * direction[i];
    failures += rule::IsFinite(update.new_weights[i]) ? 0 : 1;
  }
  return failures == 0;
}

void Transpose(const Vector& matrix, int64_t rows, Vector& transposed) {
  constexpr int64_t kBand = 16;  // Rows: a cache line of the result.
  const int64_t columns = std::ssize(matrix) / rows;
  for (int64_t first = 0; first < rows; first += kBand) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(first + kBand, rows); ++row)
        transposed[column * rows + row] = matrix[row * columns + column];
    }
  }
}

// The Newton-Schulz iteration, x = a x + (b g + c g g) x with g = x x', on a matrix that is not
// taller than wide. It rounds to bfloat16 where PyTorch does. `spare` is as long as `x`.
void Orthogonalize(const rule::Muon& muon, int64_t rows, Vector& x, Vector& spare) {
  const int64_t columns = std::ssize(x) / rows;
  for (float& value : x) value = RoundToBfloat16(value);
  const auto length =
      static_cast<float>(std::sqrt(SumOfSquares({x.data(), nullptr}, std::ssize(x))));
  const float divisor = RoundToBfloat16(std::max(length, muon.eps));
  for (float& value : x) value = AsFactor(value / divisor);

  const auto [a, b, c] = muon.coefficients;
  Vector gram(rows * rows);
  Vector polynomial(rows * rows);
  for (int step = 0; step < muon.steps; ++step) {
    Transpose(x, rows, spare);
    MatrixProduct({rows, columns, rows}, x.data(), spare.data(), gram.data());
    for (float& value : gram) value = AsFactor(value);
    MatrixProduct({rows, rows, rows}, gram.data(), gram.data(), polynomial.data());
    for (size_t i = 0; i < gram.size(); ++i)
      polynomial[i] = AsFactor(b * gram[i] + c * polynomial[i]);
    MatrixProduct({rows, rows, columns}, polynomial.data(), x.data(), spare.data());
    for (size_t i = 0; i < x.size(); ++i) x[i] = AsFactor(a * x[i] + spare[i]);
  }
}

bool RunMuon(const SegmentUpdate& update) {
  const rule::Muon& muon = update.muon;
  Vector direction = MeanGradient(update);
  float* const mean = update.moments[0];
  for (int64_t i = 0; i < update.size; ++i) {
    mean[i] += muon.one_minus_momentum * (direction[i] - mean[i]);
    direction[i] = muon.blend.Of(mean[i], direction[i]);
  }
  // The iteration commutes with transposing, so the matrix is taken as it is stored.
  const int64_t rows = muon.tensor->shape(muon.tensor->order().empty() ? 0 : muon.tensor->order(0));
  const int64_t columns = update.size / rows;
  Vector other(update.size);
  if (rows <= columns) {
    Orthogonalize(muon, rows, direction, other);
  } else {
    Transpose(direction, rows, other);
    Orthogonalize(muon, columns, other, direction);
    Transpose(other, columns, direction);
  }
  return Descend(update, muon.shrink, muon.lr, direction);
}

// One of the matrices that a tensor's last two dimensions make.
struct Matrix {
  float* values;
  int64_t rows, columns;
  int64_t row_stride, column_stride;

  float& at(int64_t row, int64_t column) const {
    return values[row * row_stride + column * column_stride];
  }
};

std::vector<int64_t> StridesOf(const proto::Tensor& tensor) {
  std::vector<int64_t> strides(tensor.shape_size());
  int64_t size = 1;
  for (int place = tensor.shape_size(); place-- > 0;) {
    const int dimension = tensor.order().empty() ? place : tensor.order(place);
    strides[dimension] = std::exchange(size, size * tensor.shape(dimension));
  }
  return strides;
}

float Mean(const float* values, int64_t size) {
  return static_cast<float>(std::accumulate(values, values + size, 0.0) /
                            static_cast<double>(size));
}

float Scaled(const rule::Adafactor& rule, float gradient, float variance) {
  return gradient / std::sqrt(std::max(variance, rule.eps1 * rule.eps1));
}

// Divides a matrix of gradients by the root of their estimated variance. `state` has the running
// mean squares of its rows, and then of its columns. Those of a single row would not fit, and
// need not: they are the mean of the columns'. The same goes for a single column.
void ScaleByFactors(const rule::Adafactor& rule, const Matrix& gradient, float* state,
                    std::vector<double>& sums) {
  const int64_t rows = gradient.rows;
  const int64_t columns = gradient.columns;
  sums.assign(rows + columns, 0);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const double value = gradient.at(row, column);
      sums[row] += value * value;
      sums[rows + column] += value * value;
    }
  }
  const auto follow = [&](float* means, int64_t first, int64_t count, int64_t terms) {
    for (int64_t i = 0; i < count; ++i) {
      const auto latest = static_cast<float>(sums[first + i] / static_cast<double>(terms));
      means[i] += rule.add * (latest - means[i]);
    }
    return Mean(means, count);
  };
  float mean = 0;
  float* const of_rows = rows == 1 && columns > 1 ? &mean : state;
  float* const of_columns = columns == 1 ? &mean : state + (rows == 1 ? 0 : rows);
  if (of_columns != &mean) mean = follow(of_columns, rows, columns, rows);
  if (of_rows != &mean) mean = follow(of_rows, 0, rows, columns);

  const float divisor = std::max(mean, rule.eps1);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      float& value = gradient.at(row, column);
      value = Scaled(rule, value, of_rows[row] * of_columns[column] / divisor);
    }
  }
}

void ScaleMatrices(const rule::Adafactor& rule, Vector& gradient, float* state) {
  const auto& shape = rule.tensor->shape();
  const int outer = shape.size() - 2;
  const std::vector<int64_t> strides = StridesOf(*rule.tensor);
  Matrix matrix{nullptr, shape[outer], shape[outer + 1], strides[outer], strides[outer + 1]};
  const int64_t size = matrix.rows * matrix.columns;
  std::vector<double> sums;
  for (int64_t index = 0; index < std::ssize(gradient) / size; ++index) {
    matrix.values = gradient.data();
    int64_t rest = index;
    for (int dimension = outer; dimension-- > 0; rest /= shape[dimension])
      matrix.values += rest % shape[dimension] * strides[dimension];
    ScaleByFactors(rule, matrix, state + index * size, sums);
  }
}

bool RunAdafactor(const SegmentUpdate& update) {
  const rule::Adafactor& rule = update.adafactor;
  Vector direction = MeanGradient(update);
  float* const state = update.moments[0];
  if (rule.tensor->shape_size() > 1) {
    ScaleMatrices(rule, direction, state);
  } else {
    for (int64_t i = 0; i < update.size; ++i) {
      state[i] += rule.add * (direction[i] * direction[i] - state[i]);
      direction[i] = Scaled(rule, direction[i], state[i]);
    }
  }
  const double scale = std::max<double>(rule.eps2, RootMeanSquare(update.weights, update.size));
  const double excess = std::max(1.0, RootMeanSquare(direction.data(), update.size) / rule.clip);
  return Descend(update, rule.shrink, static_cast<float>(scale * rule.relative_step / excess),
                 direction);
}

}  // namespace

bool RunWholeRule(const SegmentUpdate& update) {
  return update.kind == SegmentUpdate::Kind::kMuon ? RunMuon(update) : RunAdafactor(update);
}

}  // namespace tally
