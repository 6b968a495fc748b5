#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/ids.h"
#include "proto/job.pb.h"
#include "proto/link.pb.h"

namespace tally {

// Judges each step's whole gradient, of which a shard sees only a part: whether to clip it, or to
// skip the step. The chunks' figures add up in the chunks' order, whoever holds them.
class Referee {
 public:
  static bool IsNeededFor(const proto::Job& job) {
    return job.optimizer().has_clip_grad_norm() || job.on_nonfinite() == proto::Job::SKIP;
  }

  // For one generation. Keeps a reference to `job`.
  Referee(const proto::Job& job, int64_t chunks) : job_(job), squares_(chunks) {}

  // Takes the figures of one shard's `chunks`. Returns the step's verdict once it is known, and
  // again if the figures come again: the shard has then missed it.
  absl::StatusOr<std::optional<proto::Verdict>> Add(const proto::Measured& measured,
                                                    absl::Span<const ChunkId> chunks);

 private:
  const proto::Job& job_;
  // No shard can measure a step before all have applied the one before, so one is enough.
  Step step_;
  std::vector<std::optional<double>> squares_;  // By chunk.
};

}  // namespace tally
