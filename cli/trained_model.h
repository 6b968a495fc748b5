#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "cli/run_weights.h"
#include "data/queries.h"
#include "model/backend.h"
#include "model/graph.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

// What the commands that use a trained model share.
namespace tally {

// A job file's model, as far as its run has trained it.
struct TrainedModel {
  // From the folder that the flags name; see cli/run_weights.h.
  static absl::StatusOr<TrainedModel> Open(const Flags& flags);

  struct Loaded {
    CompiledModel compiled;
    std::unique_ptr<Weights> weights;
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

QueryFile QueryFileOf(const Flags& flags);

}  // namespace tally
