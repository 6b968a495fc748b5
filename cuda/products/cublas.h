#pragma once

#include <memory>

#include "cuda/products/product.h"

namespace tally::cuda {

// cuBLASLt, for products of matrices.
std::unique_ptr<MatrixLibrary> Cublas(Stream& stream);

}  // namespace tally::cuda
