#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "data/array.h"
#include "data/image/picture.h"
#include "proto/job.pb.h"

namespace tally {

// Turns stored values into what the model takes: scaled, augmented and normalised. Thread-safe.
class Pipeline {
 public:
  // Which example of which epoch. It keys the augmentation.
  struct AugmentKey {
    int64_t epoch;
    int64_t example;
  };

  Pipeline(const proto::Job& job, bool takes_bytes);

  // A flat input is a single pixel.
  void SizeForInput(Picture<float>& image) const;
  // Spoils `image`. Without `key`, nothing is augmented.
  void Run(Picture<float>& image, std::optional<AugmentKey> key, float* destination) const;

 private:
  std::array<int64_t, 3> shape_;
  bool takes_bytes_;
  uint64_t seed_;
  std::vector<proto::Augmentation> augment_;
  std::vector<float> mean_;  // By channel.
  std::vector<float> deviation_;
};

// The rows of an array, as a model's inputs. Thread-safe.
class Inputs {
 public:
  // Checks that they fit the job's `model.input`. See Source for `channels_last`.
  static absl::StatusOr<Inputs> Open(Array array, std::optional<bool> channels_last,
                                     const proto::Job& job);

  const Array& array() const { return array_; }
  bool channels_last() const { return channels_last_; }
  // With an epoch, the example is augmented.
  absl::Status Load(int64_t example, std::optional<int64_t> epoch, float* destination) const;

 private:
  Inputs(Array array, bool channels_last, const proto::Job& job)
      : array_(std::move(array)),
        channels_last_(channels_last),
        pipeline_(job, array_.holds_bytes()) {}

  Array array_;
  bool channels_last_;
  Pipeline pipeline_;
};

}  // namespace tally
