#include "cpu/conv/regions.h"

#include <array>
#include <map>
#include <set>
#include <utility>

#include "cpu/threads.h"

namespace tally::cpu {
namespace {

// Along one axis: each tap that is met, and how far its value lies from the first one's.
using Reach = std::vector<std::pair<int64_t, int64_t>>;
// The positions that are made, each with that of its first value.
using Positions = std::vector<Product::Row>;

std::map<Reach, Positions> ReachesAlong(size_t axis, const Window& window, const OpSpec& spec,
                                        bool backward) {
  const int64_t inputs = axis == 0 ? spec.in.height : spec.in.width;
  const int64_t outputs = axis == 0 ? spec.out.height : spec.out.width;
  std::vector<Reach> reaches(backward ? inputs : outputs);
  for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
    for (int64_t output = 0; output < outputs; ++output) {
      const int64_t input =
          output * window.stride[axis] + tap * window.dilation[axis] - window.padding[axis];
      if (Range{0, inputs}.Contains(input))
        reaches[backward ? input : output].emplace_back(tap, backward ? output : input);
    }
  }
  std::map<Reach, Positions> alike;
  for (int64_t position = 0; Reach& reach : reaches) {
    const int64_t first = reach.empty() ? 0 : reach[0].second;
    for (auto& [tap, distance] : reach) distance -= first;
    alike[reach].push_back({first, position++});
  }
  return alike;
}

}  // namespace

std::vector<Region> RegionsOf(const Window& window, const OpSpec& spec, bool backward,
                              PixelSizes sizes) {
  const Dims from = backward ? spec.out : spec.in;
  const Dims to = backward ? spec.in : spec.out;
  const std::map<Reach, Positions> all_across = ReachesAlong(1, window, spec, backward);
  std::vector<Region> regions;
  for (const auto& [down, rows] : ReachesAlong(0, window, spec, backward)) {
    for (const auto& [across, columns] : all_across) {
      Region& region = regions.emplace_back();
      for (const auto& [tap, below] : down) {
        region.down.push_back(
            {static_cast<int>(tap * window.kernel[1]), below * from.width * sizes.from});
      }
      for (const auto& [tap, right] : across)
        region.across.push_back({static_cast<int>(tap), right * sizes.from});
      region.rows.reserve(spec.examples * rows.size() * columns.size());
      for (int64_t example = 0; example < spec.examples; ++example) {
        for (const Product::Row row : rows) {
          for (const Product::Row column : columns) {
            region.rows.push_back(
                {((example * from.height + row.a) * from.width + column.a) * sizes.from,
                 ((example * to.height + row.c) * to.width + column.c) * sizes.to});
          }
        }
      }
    }
  }
  return regions;
}

std::vector<int> LiveTaps(const Window& window, const OpSpec& spec) {
  std::array<std::set<int64_t>, 2> along;
  for (const size_t axis : {0, 1}) {
    for (const auto& [reach, positions] : ReachesAlong(axis, window, spec, /*backward=*/false)) {
      for (const auto& [tap, distance] : reach) along[axis].insert(tap);
    }
  }
  std::vector<int> live;
  for (const int64_t row : along[0]) {
    for (const int64_t column : along[1])
      live.push_back(static_cast<int>(row * window.kernel[1] + column));
  }
  return live;
}

std::vector<Strip> CutIntoStrips(absl::Span<const Region> regions, int64_t most) {
  std::vector<Strip> strips;
  for (size_t region = 0; region < regions.size(); ++region) {
    const int64_t rows = std::ssize(regions[region].rows);
    const int64_t count = CeilDiv(rows, most);
    for (int64_t i = 0; i < count; ++i) strips.push_back({region, PartOf(rows, count, i)});
  }
  return strips;
}

}  // namespace tally::cpu
