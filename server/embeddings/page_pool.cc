#include "server/embeddings/page_pool.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <new>
#include <vector>

#include "absl/base/no_destructor.h"
#include "common/numbers/floats.h"

namespace tally {
namespace {

constexpr size_t kSlabBytes = 32 << 20;

struct Pool {
  std::mutex mutex;
  std::map<size_t, std::vector<std::byte*>> free_pages;  // By size.
  std::vector<std::byte*> slabs;
  size_t left = 0;  // At the start of the last slab.
};

Pool& ThePool() {
  static absl::NoDestructor<Pool> pool;
  return *pool;
}

}  // namespace

std::byte* TakePage(size_t bytes) {
  Pool& pool = ThePool();
  const std::scoped_lock lock(pool.mutex);
  if (std::vector<std::byte*>& free = pool.free_pages[bytes]; !free.empty()) {
    std::byte* const page = free.back();
    free.pop_back();
    return page;
  }
  if (pool.left < bytes) {
    pool.left = std::max(kSlabBytes, bytes);
    pool.slabs.push_back(
        static_cast<std::byte*>(operator new(pool.left, std::align_val_t{kHugePage})));
    PreferHugePages(pool.slabs.back(), pool.left);
  }
  pool.left -= bytes;
  return pool.slabs.back() + pool.left;
}

void GivePageBack(std::byte* page, size_t bytes) {
  Pool& pool = ThePool();
  const std::scoped_lock lock(pool.mutex);
  pool.free_pages[bytes].push_back(page);
}

}  // namespace tally
