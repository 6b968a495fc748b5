#pragma once

#include <bit>
#include <cstdint>

#include "cuda/api.h"

// For a list of api.h: fills in the function of the same name from the namespace at hand.
#define TALLY_INSTALL(name) api.name.call = &stand_in::name;

namespace tally::cuda::stand_in {

void InstallCudart(Api& api);
void InstallCublas(Api& api);
void InstallCudnn(Api& api);
void InstallNccl(Api& api);

// A factor of a product, as the GPU sees it. TF32 keeps 10 of the 23 bits.
inline double Factor(float value, bool tf32) {
  return tf32 ? std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1fffU) : value;
}

// Both libraries store alpha * result + beta * what was there, which they do not read if beta is 0.
struct Blend {
  float alpha;
  float beta;

  void Store(double result, float& to) const {
    to = static_cast<float>(beta == 0 ? alpha * result : alpha * result + beta * to);
  }
};

}  // namespace tally::cuda::stand_in
