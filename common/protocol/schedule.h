#pragma once

#include <cstdint>
#include <set>

#include "common/base/ids.h"
#include "common/base/range.h"

namespace tally {

// Some examples, cut into the fewest slices of at most `most` each, as evenly as can be.
class Slicing {
 public:
  Slicing(int64_t examples, int64_t most) : examples_(examples), count_(CeilDiv(examples, most)) {}

  int64_t examples() const { return examples_; }
  int64_t count() const { return count_; }
  // The larger slices come first.
  Range Slice(int64_t index) const;
  // The one or two sizes that slices have.
  std::set<int64_t> Sizes() const;

 private:
  int64_t examples_;
  int64_t count_;
};

// Which positions of which epoch each step and slice covers.
class Schedule {
 public:
  static constexpr int64_t kMaxSlicesPerStep = int64_t{1} << 16;

  static constexpr int kMaxStaleness = 16;

  struct Options {
    int64_t examples = 0;  // In an epoch.
    int64_t global = 0;
    int64_t slice = 0;
    int64_t steps = 0;
  };
  explicit Schedule(const Options& options) : options_(options) {}

  // The last version, which is one past the last step.
  Version end() const { return Version(options_.steps); }
  int64_t examples_per_epoch() const { return options_.examples; }
  int64_t steps_per_epoch() const { return CeilDiv(options_.examples, options_.global); }
  int64_t epochs() const { return CeilDiv(options_.steps, steps_per_epoch()); }

  // From 0.
  int64_t EpochOf(Step step) const { return step.value() / steps_per_epoch(); }
  // Whether `version` ends an epoch or the job.
  bool EndsEpoch(Version version) const;
  int64_t ExamplesBefore(Step step) const;

  Slicing SlicesOf(Step step) const;
  // Those of an epoch's first step and of its last, which may be shorter.
  Slicing full_step() const { return SlicesOf(Step(0)); }
  Slicing short_step() const { return SlicesOf(Step(steps_per_epoch() - 1)); }

  // Whether it has as many slices as a step can.
  bool IsFull(Step step) const { return SlicesOf(step).count() == full_step().count(); }

  // A slice's positions in its epoch's order of examples.
  Range Positions(Step step, int64_t slice) const;

 private:
  int64_t FirstPosition(Step step) const;

  Options options_;
};

}  // namespace tally
