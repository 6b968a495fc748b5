#pragma once

#include "absl/types/span.h"
#include "common/numbers/random.h"
#include "data/image/picture.h"
#include "proto/job.pb.h"

namespace tally {

// What an image's values mean.
struct ValueScale {
  bool bounded;                  // They are from 0 to 1, and stay so.
  absl::Span<const float> mean;  // By channel.
};

// Makes one random change to an image, which follows from `random` alone and is the same on any
// host. `spare` is scratch memory.
void Augment(const proto::Augmentation& step, Random random, ValueScale scale,
             Picture<float>& image, Picture<float>& spare);

}  // namespace tally
