#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/numbers/layout.h"
#include "proto/link.pb.h"

namespace tally {

// Judges each step's whole gradient, of which a shard sees only a piece: whether to clip it, or to
// skip the step. The chunks' figures add up in the chunks' order, whoever holds them. Each part is
// judged alone.
class GradientClipper {
 public:
  // For one generation. Keeps references to `plan` and `layout`.
  GradientClipper(const proto::Plan& plan, const Layout& layout);

  bool needed() const;

  // Takes the figures of one shard's `chunks`. Returns the step's verdict once it is known, and
  // again if the figures come again: the shard has then missed it.
  absl::StatusOr<std::optional<proto::Verdict>> Add(const proto::Measured& measured,
                                                    absl::Span<const ChunkId> chunks);

 private:
  const std::vector<const proto::Job*> jobs_;  // By part.
  const Layout& layout_;
  // No shard can measure a step before all have applied the one before, so one is enough.
  Step step_;
  std::vector<std::optional<double>> squares_;  // By chunk.
};

}  // namespace tally
