// Checks and compares the plans that attached programs register.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "common/base/ids.h"
#include "common/protocol/plan.h"
#include "proto/plan.pb.h"

namespace tally {

// Each setting of a group by its name, with its values by step.
using SettingLists =
    std::array<std::pair<std::string_view, const google::protobuf::RepeatedField<double>*>, 7>;
SettingLists ListsOf(const proto::ParamGroup& group);

// Refuses a value that the optimizer cannot take for "lr", "beta1" or another of a ParamGroup.
absl::Status CheckSetting(std::string_view name, double value);

// A determinism warning that both a worker and the coordinator may come to have.
inline constexpr std::string_view kOtherFirstWeights =
    "the lanes start from different weights (call tally.seed before making the model)";

// The `train_examples` of a stream without a length. No run gets to the end of its one epoch.
inline constexpr int64_t kEndlessExamples = int64_t{1} << 39;

// Checks a plan that an attached program has registered, and fills in its job's defaults.
absl::Status ResolveProgram(proto::Plan& plan);

// How `plan` differs from `other`, both of attached programs, before step `end`: "its tensor 2 is
// 'fc.bias' of shape [3], not 'fc.bias' of shape [4]". Only the first difference is named. Lengths
// and first weights are not compared.
std::optional<std::string> FirstDifference(const proto::Plan& plan, const proto::Plan& other,
                                           Step end);

// The same, of the frozen weights that a program may leave out of its layout. Their digest then
// ends its data's fingerprint, after "+frozen:".
std::optional<std::string> FrozenDifference(const proto::Plan& plan, const proto::Plan& other);

// Refuses a worker that is not for this job: `registered` is the plan of its program, or null if it
// has none. First weights are not compared.
absl::Status CheckWorkerFits(const proto::Plan* registered, const Plan& plan);

}  // namespace tally
