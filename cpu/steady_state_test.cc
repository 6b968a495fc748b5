#include <algorithm>
#include <cstdlib>
#include <new>

#include "cpu/backend.h"
#include "model/builder.h"
#include "model/init.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace {

thread_local size_t largest_allocation = 0;

void* Allocate(size_t bytes, size_t alignment) {
  largest_allocation = std::max(largest_allocation, bytes);
  return std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
}

}  // namespace

// Containers allocate through the first two of these, and AllocateFloats through the third.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(size_t bytes) { return Allocate(bytes, alignof(std::max_align_t)); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes);
}
void* operator new[](size_t bytes, std::align_val_t alignment) {
  return Allocate(bytes, static_cast<size_t>(alignment));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
void operator delete[](void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace tally {
namespace {

// Handles still come from the heap. This model's activations, masks and flat vectors are all larger
// than the bound.
TEST(CpuBackend, AllocatesNoBufferOnceItHasRunAStep) {
  const Graph graph = Must(BuildGraph(
      JobWithModel("[3, 12, 12]",
                   "conv: {channels: 32, kernel: 3}, batch_norm, relu, max_pool: {kernel: 2}, "
                   "conv: {channels: 32, kernel: 3}, flatten, dropout, linear: {features: 10}")));
  const CompiledModel compiled =
      Must(CpuBackend().Compile(graph, {.training_sizes = {16}, .evaluation_sizes = {16}}));
  const Batch batch{.size = 16,
                    .inputs = std::vector<float>(size_t{16} * 3 * 12 * 12, 1),
                    .labels = std::vector<int32_t>(16)};
  std::vector<Payload> chunks;
  for (const Payload& chunk : InitialWeights(graph, 1)) chunks.emplace_back(std::string(chunk));

  const auto largest_in_step = [&](int64_t step) {
    largest_allocation = 0;
    const auto weights = Must(compiled.memory->Load(chunks));
    const auto gradient = Must(compiled.memory->Acquire(0));
    Must(compiled.engines[0]->Train({batch, Step(step), 0}, *weights, *gradient));
    Must(compiled.engines[0]->Evaluate(batch, *weights, {}));
    return largest_allocation;
  };
  EXPECT_GE(largest_in_step(0), FloatBytes(graph.layout.size()));
  EXPECT_LT(largest_in_step(1), 8192);
}

}  // namespace
}  // namespace tally
