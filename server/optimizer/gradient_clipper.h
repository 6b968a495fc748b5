#pragma once

#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "common/protocol/plan.h"
#include "proto/link.pb.h"

namespace tally {

// Decides, from the length of each step's whole gradient, how to scale it and whether to skip the
// step. A shard sees only a piece of that. The chunks' figures add up in the chunks' order, whoever
// holds them, and for each part alone; and then those of embedding tables, bucket by bucket.
class GradientClipper {
 public:
  // For one generation. Keeps a reference to `plan`.
  explicit GradientClipper(const Plan& plan)
      : plan_(plan), squares_(plan.layout.num_chunks()), norms_(plan.num_parts()) {}

  bool needed() const;

  // Takes the figures of one shard. Returns the step's verdict once it is known, and
  // again if the figures come again: the shard has then missed it.
  absl::StatusOr<std::optional<proto::Verdict>> Add(const proto::Measured& measured, int shard,
                                                    int servers);

  // The length of a part's gradient, if this is the step of the latest verdict and it is finite.
  std::optional<double> NormOf(Step step, int part) const {
    return step == step_ ? norms_[part] : std::nullopt;
  }

 private:
  const Plan& plan_;
  // No shard can measure a step before all have applied the one before, so one is enough.
  Step step_;
  std::vector<std::optional<double>> squares_;                          // By chunk.
  std::vector<std::optional<double>> norms_;                            // By part.
  std::map<int, google::protobuf::RepeatedField<double>> row_squares_;  // By shard.
};

}  // namespace tally
