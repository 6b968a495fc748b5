#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "common/protocol/plan.h"
#include "proto/checkpoint.pb.h"
#include "server/store/run_store.h"

// A run may start from a checkpoint of another, its parent, which is only ever read. See
// docs/stages.md.
namespace tally {

// From "RUN" or "RUN@STEP". Its folder becomes absolute, and need not exist.
absl::StatusOr<proto::Parent> ParseParent(std::string_view text);

// Why a run that has `began` so is not the one that `plan` asks for, as what it is: "a run that
// started from /runs/a@30". The parent may since have gone, trained on, or been moved.
std::optional<std::string> WhyNotFromParent(const proto::Plan& began, const proto::Plan& plan);

// Refuses a plan whose parent is in the folder that it would write to.
absl::Status CheckParentIsElsewhere(const proto::Plan& plan, const Path& own_folder);

// The checkpoint that `plan.message.parent()` names. Refuses one that the plan cannot start from.
absl::StatusOr<proto::Manifest> FindParentCheckpoint(const Plan& plan);

// Commits what `plan` inherits from that as the first checkpoint of a new `run`, a chunk at a time.
// If the parent prunes it meanwhile, and no step was asked for, its newest is taken. Returns notes
// for people.
absl::StatusOr<std::vector<std::string>> StartFromParent(proto::Manifest parent, const Plan& plan,
                                                         uint32_t run, const RunStore& store);

// The folder's parent.json, which is there only if the run has `began` from a parent.
absl::Status SaveParent(const proto::Plan& began, RunStore& store);
// A plan with nothing but the parent that this file names, if any.
proto::Plan ReadParent(const Path& folder);

}  // namespace tally
