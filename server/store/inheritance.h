#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "common/protocol/plan.h"
#include "proto/checkpoint.pb.h"
#include "server/optimizer/optimizer_settings.h"
#include "server/store/checkpoint_files.h"

namespace tally {

// What a new run takes over from its parent's checkpoint: all that still means the same under the
// new plan. docs/stages.md lists it.
class Inheritance {
 public:
  using ReadChunk = absl::FunctionRef<absl::StatusOr<ChunkState>(ChunkId)>;

  // Refuses a plan that cannot go on from there. Keeps a reference to `plan`.
  static absl::StatusOr<Inheritance> Decide(const proto::Manifest& parent, const Plan& plan);

  const proto::History& history() const { return history_; }
  // For people: what starts afresh.
  const std::vector<std::string>& notes() const { return notes_; }

  // One chunk of the new layout, from those of the parent's. Ask in order, and few are read twice.
  absl::StatusOr<ChunkState> Chunk(ChunkId id, ReadChunk read);

 private:
  // Of one tensor of the new layout.
  struct Source {
    int tensor;        // In the parent's layout.
    bool goes_on;      // It is frozen in neither run, so its past and its average carry over.
    bool keeps_state;  // So does its optimizer's state.
  };
  // Some floats of a tensor that lie in one chunk of each layout.
  struct Stretch;

  Inheritance(const Plan& plan, Plan parent, OptimizerSettings settings)
      : plan_(&plan), parent_(std::move(parent)), settings_(std::move(settings)) {}

  absl::Status MatchEmbeddings(const OptimizerSettings& before) const;
  absl::Status MatchTensors(const OptimizerSettings& before);
  void DecideHistory(const proto::Manifest& parent);
  void DecideLoopState(Step step);
  void NoteData(Step step);

  absl::StatusOr<std::vector<Stretch>> Gather(ChunkId id, ReadChunk read);
  OptimizerState OptimizerStateOf(ChunkId id, const std::vector<Stretch>& stretches) const;

  const Plan* plan_;
  Plan parent_;
  OptimizerSettings settings_;
  std::vector<Source> sources_;
  proto::History history_;
  std::vector<std::string> notes_;
  std::optional<ChunkState> last_read_;
};

}  // namespace tally
