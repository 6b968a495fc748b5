#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cli/trained_model.h"

namespace tally {

// Gives a language model's logits for the token that follows some. It sees the last `context` of
// them, and goes through all of those each time. So that a short text costs little, the model is
// compiled for a context that doubles as the text grows.
class NextToken {
 public:
  NextToken(TrainedModel model, const Backend& backend)
      : model_(std::move(model)), backend_(backend) {}

  // The logits last until the next call.
  absl::StatusOr<absl::Span<const float>> After(absl::Span<const int64_t> tokens);

 private:
  absl::Status Compile(int64_t context);

  TrainedModel model_;
  const Backend& backend_;
  std::optional<TrainedModel::Loaded> loaded_;
  Batch batch_{.size = 1, .labels = {0}};  // The engine scores what it runs, so it needs a target.
  std::vector<float> logits_;
};

}  // namespace tally
