#pragma once

#include <array>

#include "cpu/products/winograd_transforms.h"

namespace tally::cpu {

// A matrix with a row for each point at which the method evaluates polynomials: 0, some pairs p and
// -p, and infinity. The row of -p is that of p with its odd columns negated, which halves the work.
template <int kSide, int kColumns>
using PointMatrix = std::array<std::array<float, kColumns>, kSide>;

// The matrices for one size of kernel, worked out from the points as Toom and Cook do.
template <int kKernel>
struct WinogradMatrices {
  static constexpr int kSide = kTile + kKernel - 1;

  // Points near 1 keep the matrices' entries, and so the rounding errors, small.
  static constexpr double Point(int row) {
    constexpr auto kPairs = kKernel == 3 ? std::array{0.75, 1.5, 0.0} : std::array{0.5, 1.0, 2.0};
    return row == 0 ? 0 : kPairs[(row - 1) / 2] * (row % 2 == 1 ? 1 : -1);
  }

  // Each point's powers. With `scaled`, over the product of its distances to the others.
  template <int kColumns>
  static constexpr PointMatrix<kSide, kColumns> Powers(bool scaled) {
    PointMatrix<kSide, kColumns> matrix{};
    for (int row = 0; row < kSide - 1; ++row) {
      double power = 1;
      for (int other = 0; scaled && other < kSide - 1; ++other) {
        if (other != row) power /= Point(row) - Point(other);
      }
      for (int column = 0; column < kColumns; ++column, power *= Point(row))
        matrix[row][column] = static_cast<float>(power);
    }
    matrix[kSide - 1][kColumns - 1] = 1;
    return matrix;
  }

  // For each point, the coefficients of the polynomial whose roots are all other finite points.
  static constexpr PointMatrix<kSide, kSide> Polynomials() {
    PointMatrix<kSide, kSide> matrix{};
    for (int row = 0; row < kSide; ++row) {
      std::array<double, kSide> product{1};
      for (int other = 0; other < kSide - 1; ++other) {
        if (other == row) continue;
        for (int i = kSide - 1; i >= 0; --i)
          product[i] = (i > 0 ? product[i - 1] : 0) - Point(other) * product[i];
      }
      for (int i = 0; i < kSide; ++i) matrix[row][i] = static_cast<float>(product[i]);
    }
    return matrix;
  }
};

template <int kKernel>
inline constexpr auto kOutputMatrix =
    WinogradMatrices<kKernel>::template Powers<kTile>(false);  // A.
template <int kKernel>
inline constexpr auto kFilterMatrix =
    WinogradMatrices<kKernel>::template Powers<kKernel>(true);  // G.
template <int kKernel>
inline constexpr auto kInputMatrix = WinogradMatrices<kKernel>::Polynomials();  // Bt.

}  // namespace tally::cpu
