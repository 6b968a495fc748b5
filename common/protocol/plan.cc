#include "common/protocol/plan.h"

#include <utility>

#include "common/base/errors.h"
#include "common/numbers/layout.h"
#include "common/protocol/wire.h"

namespace tally {
namespace {

int64_t LengthOf(const proto::Job& job, int64_t steps_per_epoch) {
  return job.has_epochs() ? Elements({job.epochs(), steps_per_epoch}) : job.steps();
}

}  // namespace

absl::StatusOr<Plan> Plan::Resolve(proto::Plan message) {
  ASSIGN_OR_RETURN(const Schedule schedule, MakeSchedule(message));
  ASSIGN_OR_RETURN(Layout layout, Layout::Parse(message.layout()));
  if (layout.num_parts() != std::ssize(JobsOf(message))) return Malformed("a part has no job");
  if (!Range{0, Schedule::kMaxStaleness + 1}.Contains(message.job().staleness()))
    return Malformed("the staleness is impossible");

  Intervals intervals(message, schedule);
  Plan plan{std::move(message), std::move(layout), schedule, std::move(intervals)};
  const bool is_attached = !plan.job().program().empty();
  plan.has_variants = !plan.message.variants().empty();
  plan.parts_end_alone = plan.layout.num_parts() > 1;
  plan.workers_bring_model = is_attached;
  plan.uses_own_back_end = !is_attached;
  // The first audit and the last. A job of one step has no other to time.
  if (is_attached && schedule.end() > Step(1))
    plan.untimed_steps = {Step(kFirstAuditStep - 1), schedule.end() - 1};
  for (const proto::Job* job : JobsOf(plan.message)) {
    plan.parts.push_back(
        {.name = plan.has_variants ? plan.message.variants(plan.num_parts()).name() : "",
         .job = *job,
         .counts_correct = !is_attached && job->loss() != proto::Job::MSE,
         .marks_nonfinite = plan.parts_end_alone || job->on_nonfinite() == proto::Job::SKIP});
  }
  return plan;
}

absl::StatusOr<Schedule> MakeSchedule(const proto::Plan& plan) {
  const proto::Job& job = plan.job();
  int64_t examples = plan.train_examples();
  if (job.data().drop_last() && job.batch().global() > 0 && examples > 0) {
    if (examples < job.batch().global()) {
      return FieldError("data.drop_last", "would leave out all ", examples,
                        " examples, which do not fill one batch; lower the global batch");
    }
    examples -= examples % job.batch().global();
  }
  ASSIGN_OR_RETURN(const Schedule one_step, MakeSchedule(job.batch(), examples, 1));
  const int64_t steps = LengthOf(job, one_step.steps_per_epoch());
  return MakeSchedule(job.batch(), examples,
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
