#include "cuda/slice/lane_resources.h"

#include <algorithm>

#include "cuda/products/cublas.h"
#include "cuda/products/cudnn.h"

namespace tally::cuda {

const ProductPlan* LaneResources::Plan(Library library, const Product& product) {
  std::unique_ptr<ProductLibrary>& planner = libraries_[library];
  if (planner == nullptr) planner = library == Library::kCudnn ? Cudnn(stream_) : Cublas(stream_);
  const auto [place, is_new] = plans_.try_emplace({library, product});
  std::unique_ptr<ProductPlan>& plan = place->second;
  if (is_new) plan = planner->Plan(product);
  if (plan != nullptr) ReserveScratch(static_cast<int64_t>(plan->workspace_bytes()));
  return plan.get();
}

Reserved LaneResources::Reserve(int64_t bytes, int64_t& account) {
  account += bytes;
  return Reserved(reserved_.emplace_back(bytes, nullptr).second);
}

void LaneResources::ReserveScratch(int64_t bytes) {
  scratch_bytes_ = std::max(scratch_bytes_, bytes);
}

void LaneResources::Allocate() {
  for (auto& [bytes, memory] : reserved_) memory = gpu().Allocate<std::byte>(bytes);
  if (scratch_bytes_ > 0) scratch_ = gpu().Allocate<std::byte>(scratch_bytes_);
}

}  // namespace tally::cuda
