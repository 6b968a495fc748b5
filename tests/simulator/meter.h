#pragma once

#include <cstdint>
#include <memory>

namespace tally::simulator {

// Counts the bytes of the float arrays that one simulated process holds. It replaces the allocator
// that they all come from, so it relies on no bookkeeping of the code under test.
struct Meter {
  int64_t bytes = 0;
  int64_t peak = 0;
};

// While it lives, new arrays count towards `meter`.
class Metering {
 public:
  explicit Metering(std::shared_ptr<Meter> meter);
  Metering(const Metering&) = delete;
  Metering& operator=(const Metering&) = delete;
  ~Metering();

 private:
  std::shared_ptr<Meter> outer_;
};

}  // namespace tally::simulator
