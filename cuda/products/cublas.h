#pragma once

#include <memory>

#include "cuda/products/product.h"

namespace tally::cuda {

// cuBLASLt, for products on a single pixel.
std::unique_ptr<MatrixLibrary> Cublas(Stream& stream);

}  // namespace tally::cuda
