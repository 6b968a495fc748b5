#pragma once

#include <cstdint>

#include "common/protocol/plan.h"
#include "server/coordinator/checkpoints.h"
#include "server/coordinator/exports.h"
#include "server/coordinator/final_models.h"
#include "server/coordinator/halt.h"
#include "server/coordinator/shard_set.h"
#include "server/coordinator/training.h"

namespace tally {

// Finds one whole version for whoever needs it: a checkpoint, an export or the final models. It
// holds the shards for one round trip, and then has them save a version, pin one, or both. See Hold
// in proto/link.proto. It also tells them how far they may train.
class Snapshots {
 public:
  // It keeps references to all of these.
  struct Context {
    const Plan& plan;
    ShardSet& shards;
    const Training& training;
    Halt& halt;
    Checkpoints& checkpoints;
    Exports& exports;
    FinalModels& final_models;
  };

  Snapshots(Context context, uint32_t run)
      : plan_(context.plan),
        shards_(context.shards),
        training_(context.training),
        halt_(context.halt),
        checkpoints_(context.checkpoints),
        exports_(context.exports),
        final_models_(context.final_models),
        run_(run) {}

  // The shards must be serving. `ends` says that the job is ready to save its final models.
  void Advance(bool training, bool ends);
  // A message may have been lost, so all that is under way begins again.
  void Abandon();

 private:
  PinnedModel Pin(const ShardSet::Held& held, bool is_final, proto::Release& release) const;
  proto::CheckpointId BeginCheckpoint(Version version, bool training);

  const Plan& plan_;
  ShardSet& shards_;
  const Training& training_;
  Halt& halt_;
  Checkpoints& checkpoints_;
  Exports& exports_;
  FinalModels& final_models_;
  const uint32_t run_;
};

}  // namespace tally
