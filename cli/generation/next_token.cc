#include "cli/generation/next_token.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/base/errors.h"
#include "model/builder.h"
#include "model/passes/truncation.h"

namespace tally {

absl::Status NextToken::Compile(int64_t context) {
  proto::Job job = model_.job;
  job.mutable_model()->mutable_preset()->set_context(context);
  ASSIGN_OR_RETURN(const Graph graph, BuildGraph(job));
  model_.graph = PredictNextToken(graph);
  loaded_.reset();
  ASSIGN_OR_RETURN(loaded_, model_.Load(backend_, {.evaluation_sizes = {1}}));
  batch_.tokens.resize(context);
  logits_.resize(graph.outputs());
  return absl::OkStatus();
}

absl::StatusOr<absl::Span<const float>> NextToken::After(absl::Span<const int64_t> tokens) {
  constexpr uint64_t kLeastContext = 32;
  const auto most = static_cast<uint64_t>(model_.job.model().preset().context());
  tokens = tokens.last(std::min(tokens.size(), most));
  if (tokens.size() > batch_.tokens.size()) {
    // A saved model has only one length.
    const uint64_t least = model_.job.model().file().empty() ? kLeastContext : most;
    const uint64_t context = std::min(std::bit_ceil(std::max(tokens.size(), least)), most);
    RETURN_IF_ERROR(Compile(static_cast<int64_t>(context)));
  }
  std::fill(std::ranges::copy(tokens, batch_.tokens.begin()).out, batch_.tokens.end(), -1);
  RETURN_IF_ERROR(loaded_->compiled.engines[0]
                      ->Evaluate(batch_, *loaded_->weights, absl::MakeSpan(logits_))
                      .status());
  if (std::ranges::all_of(logits_, [](float logit) { return std::isfinite(logit); }))
    return logits_;
  return absl::OutOfRangeError("the model gives NaN or infinity; take an earlier checkpoint");
}

}  // namespace tally
