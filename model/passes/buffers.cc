#include "model/passes/buffers.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>

#include "model/ops/catalog.h"

namespace tally {
namespace {

// What one instruction does with arrays.
struct Access {
  struct Write {
    int array;
    std::optional<int> may_replace;
  };

  std::vector<int> reads;
  std::vector<Write> writes;
};

Access AccessOf(const Program::Call& call, bool is_backward) {
  const GradientRule rule = GradientRuleOf(*call.node);
  Access access;
  if (is_backward) {
    for (const int i : rule.inputs) access.reads.push_back(call.x[i]);
    for (const int i : rule.outputs) access.reads.push_back(call.y[i]);
    for (const std::optional<int> dy : call.dy) {
      if (dy) access.reads.push_back(*dy);
    }
  } else {
    access.reads = call.x;
    for (const int y : call.y) {
      const bool in_place = rule.in_place && access.writes.empty();
      access.writes.push_back({y, in_place ? std::optional(call.x[0]) : std::nullopt});
    }
    if (!call.node->op->is_loss) return access;
  }
  for (int i = 0; i < std::ssize(call.dx); ++i) {
    const std::optional<int> dx = call.dx[i];
    if (!dx) continue;
    if (i == 0 && call.adds_to_dx) {
      access.reads.push_back(*dx);
    } else {
      access.writes.push_back({*dx, rule.gradient_in_place == i ? call.dy[0] : std::nullopt});
    }
  }
  return access;
}

// In the order in which they run.
std::vector<Access> AccessesOf(const Program& program) {
  std::vector<Access> accesses;
  const auto add = [&](const std::vector<Program::Instruction>& instructions) {
    for (const auto [call, is_backward] : instructions)
      accesses.push_back(AccessOf(program.calls[call], is_backward));
  };
  for (const Program::Part& band : program.bands) add(band.forward);
  for (const Program::Part& band : std::views::reverse(program.bands)) add(band.backward);
  return accesses;
}

class FreeBuffers {
 public:
  explicit FreeBuffers(std::vector<int64_t>& sizes) : sizes_(sizes), free_(sizes.size()) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  // The smallest that is large enough, or else the largest. Of equals it takes the last to come
  // free, which is the likeliest to be in a cache. One of twice the size is left for a larger
  // array.
  int Take(int64_t size) {
    const auto misfit = [&](int buffer) {
      const int64_t spare = sizes_[buffer] - size;
      return std::tuple(spare >= size, spare < 0, std::abs(spare));
    };
    const auto best = std::ranges::min_element(std::views::reverse(free_), {}, misfit);
    if (best == free_.rend() || std::get<0>(misfit(*best))) {
      sizes_.push_back(0);
      return static_cast<int>(sizes_.size()) - 1;
    }
    const int buffer = *best;
    free_.erase(std::next(best).base());
    return buffer;
  }
  void Release(int buffer) { free_.push_back(buffer); }

 private:
  std::vector<int64_t>& sizes_;
  std::vector<int> free_;
};

}  // namespace

void AssignBuffers(Program& program, const std::function<int64_t(const Program::Array&)>& size_of,
                   std::vector<int64_t>& sizes) {
  const std::vector<Access> accesses = AccessesOf(program);
  std::vector<const Access*> last_use(program.arrays.size());  // Null once it has no buffer.
  for (const Access& access : accesses) {
    for (const int array : access.reads) last_use[array] = &access;
    for (const Access::Write& write : access.writes) last_use[write.array] = &access;
  }

  FreeBuffers free(sizes);
  for (const Access& access : accesses) {
    const auto ends_here = [&](int array) {
      return last_use[array] == &access && std::exchange(last_use[array], nullptr) != nullptr;
    };
    for (const auto [index, old] : access.writes) {
      Program::Array& array = program.arrays[index];
      array.buffer =
          old && ends_here(*old) ? program.arrays[*old].buffer : free.Take(size_of(array));
      sizes[array.buffer] = std::max(sizes[array.buffer], size_of(array));
    }
    const auto release = [&](int array) {
      if (ends_here(array)) free.Release(program.arrays[array].buffer);
    };
    std::ranges::for_each(access.reads, release);
    std::ranges::for_each(access.writes, release, &Access::Write::array);
  }
}

}  // namespace tally
