#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "common/base/range.h"
#include "common/numbers/batch.h"
#include "data/augment.h"
#include "proto/job.pb.h"

namespace tally {

// Mixup and cutmix. What becomes of an example follows from the seed, the epoch and its position,
// whichever slice holds it, and is the same on any host. Thread-safe.
class Mixer {
 public:
  // The job lists at least one of the two. `outputs` is the width of the model's last layer.
  Mixer(const proto::Job& job, int64_t outputs);

  // Another of the epoch's `size` positions, if there is one.
  int64_t Partner(int64_t epoch, int64_t position, int64_t size) const;

  // Mixes each example of `batch`, which holds `positions`, with its partner in `partners`. Labels
  // become values: a probability for each class.
  void Mix(int64_t epoch, Range positions, Batch& partners, Batch& batch) const;

 private:
  // Returns the share of `own` that is left.
  double MixInputs(Draws draws, absl::Span<const float> other, absl::Span<float> own) const;
  double Paste(double share, Draws draws, absl::Span<const float> other,
               absl::Span<float> own) const;

  uint64_t seed_;
  int64_t outputs_;
  std::vector<int64_t> input_;  // The job's `model.input`.
  std::vector<proto::Augmentation> steps_;
};

}  // namespace tally
