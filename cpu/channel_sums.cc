#include "cpu/channel_sums.h"

#include <algorithm>
#include <array>

#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace tally::cpu {
namespace {

class Parts {
 public:
  explicit Parts(Rows rows)
      : rows_(rows),
        count_(CeilDiv(rows.count, std::clamp<int64_t>((128 << 10) / rows.channels, 64, 256))) {}

  int64_t count() const { return count_; }
  Rows operator[](int64_t part) const {
    const Range range = PartOf(rows_.count, count_, part);
    return {rows_.first + range.lo, range.size(), rows_.channels};
  }

 private:
  Rows rows_;
  int64_t count_;
};

// Channels whose parts are joined side by side.
constexpr int64_t kChannelsAtOnce = 64;

// `sum_part` writes up to three rows for a part, and `join(part, figures, total)` adds one channel
// of them, which starts at `figures`, to a total.
template <typename Total, typename SumPart, typename Join, typename Take>
void SumByParts(Rows rows, const SumPart& sum_part, const Join& join, const Take& take) {
  const Parts parts(rows);
  const int64_t pitch = RoundUp(3 * rows.channels, 16);
  const Scratch sums(parts.count() * pitch);
  ParallelFor(parts.count(),
              [&](int64_t part) { sum_part(parts[part], sums.data() + part * pitch); });
  ParallelForRanges(rows.channels, kChannelsAtOnce, [&](Range channels) {
    std::array<Total, kChannelsAtOnce> totals{};
    for (int64_t part = 0; part < parts.count(); ++part) {
      const Rows its_rows = parts[part];
      const float* first = sums.data() + part * pitch;
      for (int64_t c = channels.lo; c < channels.hi; ++c)
        join(its_rows, first + c, totals[c - channels.lo]);
    }
    for (int64_t c = channels.lo; c < channels.hi; ++c) take(c, totals[c - channels.lo]);
  });
}

}  // namespace

void ForEachPart(Rows rows, absl::FunctionRef<void(Rows)> visit) {
  const Parts parts(rows);
  ParallelFor(parts.count(), [&](int64_t part) { visit(parts[part]); });
}

void MeasureChannels(Rows rows, const float* x, absl::FunctionRef<void(int64_t, Moments)> take) {
  // From the first part's origin.
  struct Deviations {
    double origin;
    double sum;
    double squares;
  };
  SumByParts<Deviations>(
      rows, [&](Rows part, float* sums) { SumDeviations(part, x, sums); },
      [&](Rows part, const float* figures, Deviations& total) {
        const double sum = figures[0];
        const double origin = figures[2 * rows.channels];
        if (part.first == rows.first) total.origin = origin;
        const double apart = origin - total.origin;
        const double moved = sum + static_cast<double>(part.count) * apart;
        total.sum += moved;
        total.squares += figures[rows.channels] + apart * (sum + moved);
      },
      [&, share = 1 / static_cast<double>(rows.count)](int64_t c, Deviations total) {
        const double mean = total.sum * share;
        take(c, {total.origin + mean, std::max(total.squares * share - mean * mean, 0.0)});
      });
}

void SumChannels(Rows rows, const OutputGradient& gradient, float* copy,
                 absl::FunctionRef<void(int64_t, GradientSums)> take) {
  SumByParts<GradientSums>(
      rows, [&](Rows part, float* sums) { SumGradient(part, gradient, copy, sums); },
      [&](Rows /*part*/, const float* figures, GradientSums& total) {
        total.of_gradient += figures[0];
        total.of_products += figures[rows.channels];
      },
      take);
}

}  // namespace tally::cpu
