#include "server/store/program_result.h"

#include <string>
#include <utility>

#include "common/base/errors.h"
#include "common/numbers/safetensors_encoder.h"
#include "job/attached_plan.h"

namespace tally {

ProgramResult ProgramResult::Of(const Plan& plan) {
  ProgramResult result{.has_ema = plan.job().has_ema()};
  if (plan.layout.has_embeddings())
    result.tensor_bytes = SafetensorsEncoder(plan.layout).decoded_bytes();
  return result;
}

absl::StatusOr<ProgramResult> ReadProgramResult(const RunStore& store,
                                                const proto::Plan& registered) {
  ASSIGN_OR_RETURN(const FoundCheckpoints found, store.FindCheckpoints());
  const absl::StatusOr<proto::JobStatus> status = store.ReadOutcome();
  if (found.manifests.empty() || !IsDone(status)) {
    return absl::DataLossError(
        absl::StrCat("other workers are past the job in ", store.folder().string(),
                     ", but it has no result; restore the folder, or start all daemons again"));
  }
  ASSIGN_OR_RETURN(const Plan plan, Plan::Resolve(found.manifests.back().plan()));
  RETURN_IF_ERROR(CheckWorkerFits(&registered, plan));

  const CheckpointFiles files = store.checkpoints();
  ASSIGN_OR_RETURN(std::string metrics, files.disk().ReadAll(store.folder() / RunStore::kMetrics));
  ASSIGN_OR_RETURN(const LoopState state, store.ReadLoopState());
  ProgramResult result = ProgramResult::Of(plan);
  result.message.set_json(ResultAndHistory(*status, Payload(std::move(metrics)), store.folder()));
  result.message.mutable_state()->insert(state.begin(), state.end());
  return result;
}

}  // namespace tally
