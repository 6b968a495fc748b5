#pragma once

#include <compare>
#include <cstdint>

#include "absl/strings/str_cat.h"

namespace tally {

// An integer that does not mix with those of another kind.
template <typename Tag>
class Id {
 public:
  constexpr Id() = default;
  constexpr explicit Id(int64_t value) : value_(value) {}
  constexpr int64_t value() const { return value_; }

  friend constexpr auto operator<=>(Id, Id) = default;
  friend constexpr Id operator+(Id id, int64_t distance) { return Id(id.value_ + distance); }
  friend constexpr Id operator-(Id id, int64_t distance) { return Id(id.value_ - distance); }

  template <typename Sink>
  friend void AbslStringify(Sink& sink, Id id) {
    sink.Append(absl::StrCat(id.value_));
  }

 private:
  int64_t value_ = 0;
};

// Step t reads version t of the weights and makes version t + 1, so the two share a type.
using Step = Id<struct StepTag>;
using Version = Step;

// A version's weights, or the moving average that goes with it.
struct WeightsId {
  // NOLINTNEXTLINE(google-explicit-constructor): a version alone stands for its weights.
  constexpr WeightsId(Version version, bool ema = false) : version(version), ema(ema) {}
  friend constexpr auto operator<=>(WeightsId, WeightsId) = default;

  Version version;
  bool ema;
};

using ChunkId = Id<struct ChunkTag>;
using LinkId = Id<struct LinkTag>;
using WorkerId = Id<struct WorkerTag>;

}  // namespace tally
