#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "cli/run_weights.h"
#include "data/queries.h"
#include "model/backend.h"
#include "model/graph.h"
#include "model/stored_embeddings.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

// What the commands that use a trained model share.
namespace tally {

// A job file's model, as far as its run has trained it.
struct TrainedModel {
  // From the folder that the flags name; see cli/run_weights.h.
  static absl::StatusOr<TrainedModel> Open(const Flags& flags);

  struct Loaded {
    // Engine::Evaluate, which also looks up any ids. Each lane is for one thread.
    absl::StatusOr<Totals> Evaluate(size_t lane, const Batch& batch,
                                    absl::Span<float> outputs) const;

    CompiledModel compiled;
    std::unique_ptr<Weights> weights;
    StoredEmbeddings embeddings;  // In the model's file, which must outlive this.
  };
  // It sets those of the options that decide how the job rounds.
  absl::StatusOr<Loaded> Load(const Backend& backend, CompileOptions options) const;

  // "the weights after 18 steps, from the newest checkpoint".
  std::string Describe() const;

  proto::Job job;
  proto::Preprocessing preprocessing;
  Graph graph;
  MappedWeights weights;
};

absl::StatusOr<QueryFile> QueryFileOf(const Flags& flags);

}  // namespace tally
