#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "common/numbers/random.h"
#include "data/image/picture.h"
#include "proto/job.pb.h"

namespace tally {

// Takes a stream's numbers one after the other.
class Draws {
 public:
  explicit Draws(Random random) : random_(random) {}

  double Between(double least, double most) {
    return least + (most - least) * random_.Uniform(next_++);
  }
  int64_t Below(int64_t count) { return static_cast<int64_t>(random_.Bits(next_++) % count); }

 private:
  Random random_;
  uint64_t next_ = 0;
};

// What an image's values mean.
struct ValueScale {
  bool bounded;                  // They are from 0 to 1, and stay so.
  absl::Span<const float> mean;  // By channel.
};

// Makes one random change to an image, which follows from `random` alone and is the same on any
// host. `spare` is scratch memory. Mixup and cutmix take two examples, and are left to Mixer.
void Augment(const proto::Augmentation& step, Random random, ValueScale scale,
             Picture<float>& image, Picture<float>& spare);

}  // namespace tally
