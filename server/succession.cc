#include "server/succession.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/job_file.h"
#include "common/job_rules.h"
#include "common/text.h"
#include "common/wire.h"
#include "server/learning_rate.h"

namespace tally {
namespace {

// Without the fields that change no step. Fingerprints stand for the paths.
proto::Job Essence(proto::Job job) {
  job.clear_length();
  job.clear_reproducible();
  job.mutable_data()->clear_train();
  job.mutable_data()->clear_eval();
  job.mutable_model()->clear_init_from();
  if (job.optimizer().has_schedule()) job.mutable_optimizer()->mutable_schedule()->clear_steps();
  return job;
}

}  // namespace

std::optional<std::string> WhyNotFrom(const proto::Manifest& checkpoint, const PreparedJob& job) {
  const proto::Plan& plan = checkpoint.plan();
  // Fields that are newer than the checkpoint get their defaults.
  proto::Job before = plan.job();
  if (const absl::Status resolved = ResolveJob(before); !resolved.ok()) {
    return absl::StrCat("a run of a job that is not valid (", resolved.message(), ")");
  }
  const auto differences = JobDifferences(Essence(before), Essence(job.plan.job()));
  if (!differences.empty()) {
    return absl::StrCat("a run of a different job (", absl::StrJoin(differences, "; "), ")");
  }
  if (plan.data_fingerprint() != job.plan.data_fingerprint() ||
      plan.train_examples() != job.plan.train_examples() ||
      plan.eval_examples() != job.plan.eval_examples()) {
    return "a run of this job on other data";
  }
  if (plan.init_sha256() != job.plan.init_sha256()) return "a run from other first weights";
  if (plan.layout().SerializeAsString() != job.plan.layout().SerializeAsString()) {
    return "a run whose model is laid out otherwise";
  }
  if (Version(checkpoint.id().version()) > job.schedule.end()) {
    return absl::StrCat("a run that has done ", Count(checkpoint.id().version(), "step"),
                        ", and this job has only ", job.schedule.end());
  }
  // Two schedules of one kind that agree on a step have agreed on all before it.
  const Step last(std::max<int64_t>(checkpoint.id().version() - 1, 0));
  const Schedule earlier = MakeSchedule(plan).value_or(job.schedule);
  const proto::LrSchedule& rates = before.optimizer().schedule();
  if (RateFactor(rates, earlier, last) !=
      RateFactor(job.plan.job().optimizer().schedule(), job.schedule, last)) {
    return absl::StrCat(
        "a run whose learning rates were others (to keep them, set 'optimizer.schedule.steps' to ",
        rates.has_steps() ? rates.steps() : earlier.end().value(), ")");
  }
  return std::nullopt;
}

}  // namespace tally
