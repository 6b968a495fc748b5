#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/range.h"
#include "common/schedule.h"
#include "common/totals.h"
#include "proto/link.pb.h"

// Converts between the protocol's messages and the project's types, checking what comes in.
namespace tally {

// Raise it with any change to proto/link.proto that an older peer would misread.
inline constexpr int kProtocol = 1;

// Refuses a peer of another protocol or generation.
absl::Status CheckHello(const proto::Hello& hello, uint64_t generation);

// The error for a message that the receiver cannot take from this peer, or at this time.
absl::Status Unexpected(const proto::Header& header);
absl::Status Malformed(std::string_view what);

// The error that ends a job whose numbers are no longer finite.
absl::Status Diverged(Step step, std::string_view symptom);

inline Range Decode(const proto::Range& range) { return {range.lo(), range.hi()}; }
void Encode(Range range, proto::Range& encoded);

absl::StatusOr<Totals> Decode(const proto::Totals& totals);
void Encode(const Totals& totals, proto::Totals& encoded);

absl::Status Decode(const proto::End& end);

absl::StatusOr<Schedule> MakeSchedule(const proto::Batch& batch, int64_t examples, int64_t steps);
absl::StatusOr<Schedule> MakeSchedule(const proto::Plan& plan);

}  // namespace tally
