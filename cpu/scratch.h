#pragma once

#include <cstdint>

namespace tally::cpu {

// Floats for a kernel's steps in between, as their last user left them. Each thread keeps a stack
// of arrays, which only grow. So a Scratch must be a local variable.
class Scratch {
 public:
  explicit Scratch(int64_t floats);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  float* data() const { return data_; }

 private:
  float* data_;
};

}  // namespace tally::cpu
