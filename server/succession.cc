#include "server/succession.h"

#include "absl/strings/str_join.h"
#include "common/job_file.h"
#include "common/job_rules.h"
#include "common/text.h"

namespace tally {
namespace {

// Without the fields that change no step. The data's fingerprint stands for its paths.
proto::Job Essence(proto::Job job) {
  job.clear_length();
  job.clear_reproducible();
  job.mutable_data()->clear_train();
  job.mutable_data()->clear_eval();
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
  if (plan.layout().SerializeAsString() != job.plan.layout().SerializeAsString()) {
    return "a run whose model is laid out otherwise";
  }
  if (Version(checkpoint.id().version()) > job.schedule.end()) {
    return absl::StrCat("a run that has done ", Count(checkpoint.id().version(), "step"),
                        ", and this job has only ", job.schedule.end());
  }
  return std::nullopt;
}

}  // namespace tally
