#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/kernels/block.h"
#include "cuda/kernels/pack.h"
#include "cuda/kernels/slice.h"

// Kernels that fetch rows, and add their gradients back in a fixed order.
namespace tally::cuda {

// A thread for each of so many numbers.
struct EachNumber {
  int size;

  int blocks() const { return BlocksFor(size); }
};

struct ReadTokens : EachNumber {
  const SliceArguments* slice;
  int64_t* to;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) { to[i] = slice->tokens[i]; });
  }
};

// Some of the batch's rows; or going backward, their gradient.
struct MoveRows : EachNumber {
  int64_t first;
  const SliceArguments* slice;
  float* gradient;  // Of all rows. Null going forward.
  Numbers own;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      if (gradient == nullptr) return own.Set(i, slice->rows[first + i]);
      gradient[first + i] = own[i];
    });
  }
};

struct MarkTokens : EachNumber {
  const int64_t* tokens;
  bool* to;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) { to[i] = tokens[i] >= 0; });
  }
};

struct LookUp : EachNumber {
  int width;
  int64_t rows;
  const int64_t* tokens;  // If null, all are 0.
  Numbers table;
  Numbers y;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      const int64_t token = tokens == nullptr ? 0 : tokens[i / width];
      y.Set(i, token < 0 || token >= rows ? 0 : table[token * width + i % width]);
    });
  }
};

// The places of the tokens that equal a given one.
struct TokenLink {
  int first;
  int next;  // Past the end if there is none.
};

// A block for each token.
struct LinkTokens {
  int count;
  const int64_t* tokens;
  TokenLink* links;

  int blocks() const { return count; }
  TALLY_HOST_DEVICE void Run(Block block) const {
    const int own = block.index();
    const TokenLink none{count, count};
    const TokenLink link = block.Reduce(
        count, none,
        [&](int64_t i) {
          const auto other = static_cast<int>(i);
          return tokens[i] == tokens[own] ? TokenLink{other, other > own ? other : count} : none;
        },
        [](TokenLink a, TokenLink b) {
          return TokenLink{std::min(a.first, b.first), std::min(a.next, b.next)};
        });
    block.ForThreads([&](int thread) {
      if (thread == 0) links[own] = link;
    });
  }
};

// The threads of a token's first place add up all of its places.
struct LookUpBackward : EachNumber {
  int width;
  int64_t rows;
  int count;  // Of tokens.
  // If these are null, all tokens are 0, and `size` need cover only the first.
  const int64_t* tokens;
  const TokenLink* links;
  Numbers dy;
  float* table;  // It adds to this gradient.

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      int place = i / width;
      const int64_t token = tokens == nullptr ? 0 : tokens[place];
      if (token < 0 || token >= rows || (links != nullptr && links[place].first != place)) return;
      float sum = 0;
      for (; place < count; place = links == nullptr ? place + 1 : links[place].next)
        sum += dy[place * width + i % width];
      table[token * width + i % width] += sum;
    });
  }
};

// Copies a run of numbers from each example.
struct CopyRuns : EachNumber {
  struct Side {
    Numbers numbers;
    int example;  // Its size.
    int offset;
  };

  int run;
  Side from;
  Side to;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      const auto at = [&](const Side& side) {
        return i / run * side.example + side.offset + i % run;
      };
      to.numbers.Set(at(to), from.numbers[at(from)]);
    });
  }
};

// Both directions of `select`. It has a thread for each number that it writes.
struct SelectRow : EachNumber {
  int rows;
  int width;
  int least;
  const bool* marks;  // May be null.
  bool is_backward;
  Numbers from;
  Numbers to;

  TALLY_HOST_DEVICE int RowOf(int example) const {
    int row = marks == nullptr ? least : rows - 1;
    while (row > least && !marks[example * rows + row]) --row;
    return example * rows + row;
  }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      if (!is_backward) return to.Set(i, from[RowOf(i / width) * width + i % width]);
      const int example = i / width / rows;
      to.Set(i, i / width == RowOf(example) ? from[example * width + i % width] : 0);
    });
  }
};

}  // namespace tally::cuda
