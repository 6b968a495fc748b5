#include "common/protocol/plan.h"

#include "common/base/errors.h"
#include "common/numbers/layout.h"
#include "common/protocol/wire.h"

namespace tally {
namespace {

int64_t LengthOf(const proto::Job& job, int64_t steps_per_epoch) {
  return job.has_epochs() ? Elements({job.epochs(), steps_per_epoch}) : job.steps();
}

}  // namespace

absl::StatusOr<Schedule> MakeSchedule(const proto::Plan& plan) {
  const proto::Job& job = plan.job();
  ASSIGN_OR_RETURN(const Schedule one_step, MakeSchedule(job.batch(), plan.train_examples(), 1));
  const int64_t steps = LengthOf(job, one_step.steps_per_epoch());
  return MakeSchedule(job.batch(), plan.train_examples(),
                      job.has_stop_at_step() ? std::min(steps, job.stop_at_step()) : steps);
}

std::vector<const proto::Job*> JobsOf(const proto::Plan& plan) {
  std::vector<const proto::Job*> jobs;
  for (const proto::Variant& variant : plan.variants()) jobs.push_back(&variant.job());
  if (jobs.empty()) jobs.push_back(&plan.job());
  return jobs;
}

proto::Plan PlanAlone(const proto::Plan& sweep, int part) {
  proto::Plan plan;
  *plan.mutable_job() = sweep.variants(part).job();
  plan.set_init_sha256(sweep.variants(part).init_sha256());
  plan.set_train_examples(sweep.train_examples());
  plan.set_eval_examples(sweep.eval_examples());
  plan.set_data_fingerprint(sweep.data_fingerprint());
  plan.set_data_digest(sweep.data_digest());
  return plan;
}

proto::Optimizer PinnedOptimizer(const proto::Job& job, const Schedule& schedule) {
  proto::Optimizer optimizer = job.optimizer();
  if (optimizer.schedule().has_end() && !optimizer.schedule().has_steps()) {
    optimizer.mutable_schedule()->set_steps(LengthOf(job, schedule.steps_per_epoch()));
  }
  return optimizer;
}

}  // namespace tally
