#include "cuda/slice/lane_resources.h"

#include <algorithm>

#include "cuda/products/cublas.h"
#include "cuda/products/cudnn.h"

namespace tally::cuda {

namespace {

template <typename Library, typename Plans>
const auto* FindOrPlan(const Library& library, const typename Plans::key_type& product,
                       Plans& plans, LaneResources& resources) {
  const auto [place, is_new] = plans.try_emplace(product);
  auto& plan = place->second;
  if (is_new) plan = library.Plan(product);
  if (plan != nullptr) resources.ReserveScratch(static_cast<int64_t>(plan->workspace_bytes()));
  return plan.get();
}

}  // namespace

const ProductPlan* LaneResources::Plan(const Product& product) {
  if (cudnn_ == nullptr) cudnn_ = Cudnn(stream_);
  return FindOrPlan(*cudnn_, product, convolutions_, *this);
}

const MatrixPlan* LaneResources::Plan(const MatrixProduct& product) {
  if (cublas_ == nullptr) cublas_ = Cublas(stream_);
  return FindOrPlan(*cublas_, product, matrix_products_, *this);
}

Reserved LaneResources::ReserveConstant(std::string_view bytes) {
  Reserved& memory = constants_[std::string(bytes)];
  if (!memory) memory = ReserveFixed(std::ssize(bytes));
  return memory;
}

Reserved LaneResources::ReserveTemporary(int slot, int64_t bytes) {
  Allocation*& allocation = temporaries_[slot];
  if (allocation == nullptr) allocation = &reserved_.emplace_back(0, nullptr);
  const int64_t more = std::max<int64_t>(bytes - allocation->first, 0);
  allocation->first += more;
  need_.by_slice += more;
  return Reserved(allocation->second);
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
  for (const auto& [values, memory] : constants_) {
    const Owned<char*> pinned = gpu().AllocatePinned<char>(std::ssize(values));
    if (!gpu().status().ok()) return;
    std::ranges::copy(values, pinned.get());
    stream_.Copy(pinned.get(), memory.get<char>(), std::ssize(values));
    stream_.Synchronize();
  }
}

}  // namespace tally::cuda
