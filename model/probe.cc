#include "model/probe.h"

#include "common/numbers/random.h"

namespace tally {

Batch ProbeBatch(const Graph& graph, int64_t examples, uint64_t seed) {
  const Random random(seed, Random::Purpose::kProbe, {});
  uint64_t position = 0;
  const auto below = [&](int64_t end) {
    return static_cast<int64_t>(random.Bits(position++) % end);
  };
  Batch batch{.size = examples};
  batch.inputs.resize(examples * graph.input_floats());
  for (float& input : batch.inputs) input = 2 * random.Uniform(position++) - 1;
  batch.tokens.resize(examples * graph.input_tokens());
  const GraphNode* tokens = graph.Find("tokens");
  for (int64_t& token : batch.tokens)
    token = tokens->Flag("padded") && below(3) == 0 ? -1 : below(tokens->Int("vocabulary"));
  if (graph.scores_positions() || graph.loss().Text("function") == "cross_entropy") {
    batch.labels.resize(examples * graph.positions());
  } else {
    batch.values.resize(examples * graph.outputs());
  }
  for (int32_t& label : batch.labels) label = static_cast<int32_t>(below(graph.outputs()));
  for (float& value : batch.values) value = random.Uniform(position++);
  batch.rows.resize(examples * graph.input_rows());
  for (float& value : batch.rows) value = 2 * random.Uniform(position++) - 1;
  return batch;
}

}  // namespace tally
