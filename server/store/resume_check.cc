#include "server/store/resume_check.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/protocol/plan.h"
#include "common/protocol/wire.h"
#include "job/attached_plan.h"
#include "job/data_rules.h"
#include "job/job_file.h"
#include "job/job_rules.h"
#include "job/program_probe.h"
#include "server/optimizer/learning_rate.h"

namespace tally {
namespace {

// Without the fields that change no step. Fingerprints stand for the paths.
proto::Job Essence(proto::Job job) {
  job.clear_length();
  job.clear_stop_at_step();
  job.clear_reproducible();
  job.clear_cpu_isa();
  job.clear_recompute();
  if (job.program().empty()) job.mutable_batch()->clear_threads_per_slice();
  job.clear_log_every();
  job.clear_checkpoint_every();
  job.mutable_data()->set_seed(DataSeed(job));
  job.mutable_data()->clear_train();
  job.mutable_data()->clear_eval();
  job.mutable_model()->clear_init_from();
  job.mutable_model()->clear_file();
  if (job.optimizer().has_schedule()) job.mutable_optimizer()->mutable_schedule()->clear_steps();
  return job;
}

std::optional<std::string> OtherJob(const proto::Job& before, const proto::Job& job) {
  const auto differences = JobDifferences(before, job);
  if (differences.empty()) return std::nullopt;
  return absl::StrCat("a run of a different job (", absl::StrJoin(differences, "; "), ")");
}

// Compares all but the data and the layout. `reached` is the checkpoint's version.
std::optional<std::string> WhyNotTheSame(const proto::Plan& earlier, const proto::Plan& plan,
                                         const Schedule& schedule, Version reached) {
  const proto::Job& before = earlier.job();
  if (auto other = OtherJob(Essence(before), Essence(plan.job()))) return other;
  if (earlier.init_sha256() != plan.init_sha256()) return "a run from other first weights";

  // Two schedules of one kind that agree on a step have agreed on all before it.
  const Step last = std::max(reached - 1, Step(0));
  const proto::LrSchedule rates = PinnedOptimizer(before, schedule).schedule();
  if (RateFactor(rates, schedule, last) ==
      RateFactor(PinnedOptimizer(plan.job(), schedule).schedule(), schedule, last)) {
    return std::nullopt;
  }
  return absl::StrCat(
      "a run whose learning rates were others (to keep them, set 'optimizer.schedule.steps' to ",
      rates.steps(), ")");
}

// Its variants' names, and the rules that decide between them.
proto::Job Rules(const proto::Plan& plan) {
  proto::Job rules;
  proto::Sweep& sweep = *rules.mutable_sweep();
  if (plan.job().sweep().has_halving()) {
    *sweep.mutable_halving() = plan.job().sweep().halving();
    sweep.set_rank_by(plan.job().sweep().rank_by());
  }
  for (const proto::Variant& variant : plan.variants())
    sweep.add_variants()->set_name(variant.name());
  return rules;
}

std::optional<std::string> WhyNotTheSameParts(const proto::Plan& earlier, const Plan& plan,
                                              Version reached) {
  if (earlier.variants_size() != plan.message.variants_size()) {
    return earlier.variants().empty() ? "a run that is no sweep"
                                      : "a sweep of " + Count(earlier.variants_size(), "variant");
  }
  if (earlier.variants().empty())
    return WhyNotTheSame(earlier, plan.message, plan.schedule, reached);
  for (int part = 0; part < earlier.variants_size(); ++part) {
    if (auto other = WhyNotTheSame(PlanAlone(earlier, part), PlanAlone(plan.message, part),
                                   plan.schedule, reached)) {
      return absl::StrCat("as variant ", earlier.variants(part).name(), " ", *other);
    }
  }
  return OtherJob(Rules(earlier), Rules(plan.message));
}

// Fields that are newer than a checkpoint get their defaults.
absl::Status ResolveJobs(proto::Plan& plan) {
  if (plan.variants().empty()) return ResolveJob(*plan.mutable_job());
  absl::Status first_error;
  for (proto::Variant& variant : *plan.mutable_variants())
    first_error.Update(ResolveJob(*variant.mutable_job()));
  return first_error;
}

// The first release had such buffers frozen. They lie in the same places either way.
void AdoptDiscreteTensors(proto::Layout& stored, const proto::Layout& layout) {
  for (int i = 0; i < std::min(stored.tensors_size(), layout.tensors_size()); ++i) {
    proto::Tensor& tensor = *stored.mutable_tensors(i);
    if (layout.tensors(i).role() != proto::Tensor::DISCRETE || !tensor.frozen() ||
        tensor.role() != proto::Tensor::STATISTIC) {
      continue;
    }
    tensor.set_role(proto::Tensor::DISCRETE);
    tensor.clear_frozen();
    tensor.clear_momentum();
  }
}

std::optional<std::string> ProgramDifference(const proto::Plan& plan, const proto::Plan& stored,
                                             Version reached) {
  if (auto other = FirstDifference(plan, stored, reached)) return other;
  if (auto other = ProbeDifference(plan.probe(), stored.probe())) return other;
  // Without a seed, every start has other weights.
  if (plan.probe().seeded() && stored.probe().seeded() && !StartAlike(plan.probe(), stored.probe()))
    return "other first weights";
  return std::nullopt;
}

// Why an edited program would pass for the one whose probe a checkpoint has `stored`.
std::optional<std::string> WhyEditsMayNotShow(const proto::Probe& stored,
                                              const proto::Probe& probe) {
  if (stored.processor().empty()) return "this run has stored no probe of what it computes";
  if (!StartAlike(probe, stored)) return "it starts from other weights each time";
  if (!probe.has_loss() || !stored.has_loss()) return "its first slice does not repeat";
  if (!DrawAlike(probe, stored)) return "it now runs on another kind of device";
  return std::nullopt;
}

}  // namespace

absl::StatusOr<proto::Plan> ResolveStoredPlan(proto::Plan plan) {
  if (absl::Status resolved = ResolveJobs(plan); !resolved.ok()) return resolved;
  return plan;
}

std::optional<std::string> AdoptStart(const proto::Manifest& checkpoint, proto::Plan& plan) {
  const proto::Plan& began = checkpoint.plan();
  plan.set_init_sha256(began.init_sha256());
  if (began.has_parent()) *plan.mutable_parent() = began.parent();
  if (!began.has_program()) return std::nullopt;
  std::optional<std::string> reason = WhyEditsMayNotShow(began.probe(), plan.probe());
  if (!began.probe().processor().empty()) *plan.mutable_probe() = began.probe();
  return reason;
}

std::optional<std::string> WhyCannotResume(const proto::Manifest& checkpoint, const Plan& plan) {
  proto::Plan stored = checkpoint.plan();
  if (const absl::Status resolved = ResolveJobs(stored); !resolved.ok()) {
    return absl::StrCat("a run of a job that is not valid (", resolved.message(), ")");
  }
  const Version reached(checkpoint.id().version());
  if (stored.has_program() != plan.message.has_program()) {
    return stored.has_program() ? "a run of an attached program" : "a run of a job file";
  }
  if (stored.has_program()) {
    AdoptDiscreteTensors(*stored.mutable_layout(), plan.message.layout());
    if (auto other = ProgramDifference(plan.message, stored, reached))
      return absl::StrCat("a run of another program: this one has ", *other);
  } else if (auto other = WhyNotTheSameParts(stored, plan, reached)) {
    return other;
  }
  const bool have_digests = !stored.data_digest().empty() && !plan.message.data_digest().empty();
  if ((have_digests ? stored.data_digest() != plan.message.data_digest()
                    : stored.data_fingerprint() != plan.message.data_fingerprint()) ||
      stored.train_examples() != plan.message.train_examples() ||
      stored.eval_examples() != plan.message.eval_examples()) {
    return "a run of this job on other data";
  }
  if (stored.layout().SerializeAsString() != plan.message.layout().SerializeAsString()) {
    return "a run whose model is laid out otherwise";
  }
  if (reached > plan.schedule.end()) {
    return absl::StrCat("a run that has done ", Count(reached.value(), "step"),
                        ", and this job has only ", plan.schedule.end());
  }
  return std::nullopt;
}

}  // namespace tally
