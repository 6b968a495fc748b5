#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/range.h"
#include "common/numbers/totals.h"
#include "common/protocol/schedule.h"
#include "proto/link.pb.h"

// Converts between the protocol's messages and the project's types, checking what comes in.
namespace tally {

// Raise it with any change to proto/link.proto that an older peer would misread.
inline constexpr int kProtocol = 8;

// The coordinator pings its peers this often.
inline constexpr absl::Duration kHeartbeat = absl::Milliseconds(500);

absl::Status CheckProtocol(const proto::Hello& hello);

// The error for a message that the receiver cannot take from this peer, or at this time.
absl::Status Unexpected(const proto::Header& header);
absl::Status Malformed(std::string_view what);

// Whether a link may send `message` before `queued`, which came first and still waits. Forward
// needs the first chunks first, and backward finishes them last.
bool Overtakes(const proto::Header& message, const proto::Header& queued);

// The error that ends a job whose numbers are no longer finite.
absl::Status Diverged(Step step, std::string_view symptom);

// Why a job stops whose embedding tables pass a server's cap, and what to do.
std::string TablesAreFull(int shard, int64_t cap);

// "3f9a1c2e (cpu, arithmetic 1, avx2)".
std::string DescribeClass(const proto::ArithmeticClass& arithmetic);
// Whether both are of CPUs, and `later` is of a later version of their arithmetic.
bool Supersedes(const proto::ArithmeticClass& later, const proto::ArithmeticClass& earlier);

inline Range Decode(const proto::Range& range) { return {range.lo(), range.hi()}; }
void Encode(Range range, proto::Range& encoded);
void Encode(Version version, ChunkId chunk, proto::Chunk& encoded);

absl::StatusOr<Totals> Decode(const proto::Totals& totals);
void Encode(const Totals& totals, proto::Totals& encoded);

absl::Status Decode(const proto::End& end);

absl::StatusOr<Schedule> MakeSchedule(const proto::Batch& batch, int64_t examples, int64_t steps);

}  // namespace tally
