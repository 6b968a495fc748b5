#include "model/probe.h"

#include "common/numbers/random.h"

namespace tally {

Batch ProbeBatch(const Graph& graph, int64_t examples, uint64_t seed) {
  const Random random(seed, Random::Purpose::kProbe, {});
  uint64_t position = 0;
  Batch batch{.size = examples};
  batch.inputs.resize(examples * graph.values[0].dims.size());
  for (float& input : batch.inputs) input = 2 * random.Uniform(position++) - 1;
  if (graph.loss == proto::Job::CROSS_ENTROPY) {
    batch.labels.resize(examples);
  } else {
    batch.values.resize(examples * graph.outputs());
  }
  for (int32_t& label : batch.labels) {
    label = static_cast<int32_t>(random.Bits(position++) % graph.outputs());
  }
  for (float& value : batch.values) value = random.Uniform(position++);
  return batch;
}

}  // namespace tally
