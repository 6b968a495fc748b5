// What shards make of the changes that an attached program's loop reports; see Changes in
// proto/totals.proto.

#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "common/numbers/layout.h"
#include "common/numbers/totals.h"

namespace tally {

// Refuses the sum of a step whose slices disagree.
absl::Status CheckAgreement(const Totals& totals, const Layout& layout, Step step);

// The value that the loop has given one setting of a group, counted from 0.
std::optional<double> SettingByHand(const Totals& totals, int group, std::string_view name);

// Finishes the integers of a chunk's new weights, in which each counter that is present has gone up
// by 1 and each discrete tensor is as it was.
void ChangeIntegers(const Totals& totals, const Layout& layout, const Layout::Chunk& chunk,
                    float* new_weights);

}  // namespace tally
