// Tells an edited program from the same one on another processor. See Probe in proto/plan.proto.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/numbers/layout.h"
#include "proto/plan.pb.h"

namespace tally {

// Of a flat vector's parameters, and then of its statistics. It leaves out what is not finite.
std::vector<double> Sketch(const Layout& layout, const float* floats);
// The same, with the rows of bounded embedding tables, which follow the vector.
std::vector<double> SketchFirstWeights(const Layout& layout, const float* floats);

// Whether the two have the same random numbers. Each kind of GPU draws its own.
bool DrawAlike(const proto::Probe& probe, const proto::Probe& other);

// False only if the two can be compared, and differ by more than rounding.
bool StartAlike(const proto::Probe& probe, const proto::Probe& other);

// What `probe` has that `other` has not, beyond rounding: "other data: ...". Slices are compared
// only if both start alike.
std::optional<std::string> ProbeDifference(const proto::Probe& probe, const proto::Probe& other);

}  // namespace tally
