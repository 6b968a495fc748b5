#include "cpu/scratch.h"

#include <vector>

#include "common/numbers/floats.h"

namespace tally::cpu {
namespace {

struct Array {
  Floats floats;
  int64_t size = 0;
};

thread_local std::vector<Array> arrays;
thread_local size_t in_use = 0;

}  // namespace

Scratch::Scratch(int64_t floats) {
  if (in_use == arrays.size()) arrays.emplace_back();
  Array& array = arrays[in_use++];
  if (array.size < floats) array = {AllocateFloats(floats), floats};
  data_ = array.floats.get();
}

Scratch::~Scratch() { --in_use; }

}  // namespace tally::cpu
