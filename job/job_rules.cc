#include "job/job_rules.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/errors.h"
#include "common/protocol/schedule.h"
#include "job/checker.h"
#include "job/data_rules.h"
#include "job/embedding_rules.h"
#include "job/metric_rules.h"
#include "job/model_rules.h"
#include "job/optimizer_rules.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

void Resolve(proto::Batch& batch, const Checker& check) {
  check.Given(batch.has_global(), "global", "128");
  check.Whole(batch.global(), "global", 1);
  if (!batch.has_slice()) batch.set_slice(std::min<int64_t>(32, batch.global()));
  check.Whole(batch.slice(), "slice", 1);
  check.That(batch.slice() <= batch.global(), "slice", "a slice of ", batch.slice(),
             " is larger than the global batch of ", batch.global(), "; lower it");
  check.That(batch.slice() < 1 || batch.slice() > kMaxExtent ||
                 batch.global() <= batch.slice() * Schedule::kMaxSlicesPerStep,
             "slice", "a step may have at most ", Schedule::kMaxSlicesPerStep, " slices; raise it");
  if (!batch.has_threads_per_slice()) batch.set_threads_per_slice(1);
  check.Whole(batch.threads_per_slice(), "threads_per_slice", 1, 256);
}

void ResolveLoss(proto::Job& job, const Checker& check) {
  if (IsLanguageModel(job.model())) {
    if (job.loss() == proto::Job::LOSS_UNSPECIFIED) job.set_loss(proto::Job::CROSS_ENTROPY);
    const std::string_view remedy = "a language model has plain cross_entropy; remove this field";
    check.That(job.loss() == proto::Job::CROSS_ENTROPY, "loss", remedy);
    check.That(job.label_smoothing() == 0, "label_smoothing", remedy);
    check.That(job.class_weights().empty(), "class_weights", remedy);
  }
  check.Given(job.loss() != proto::Job::LOSS_UNSPECIFIED, "loss", "cross_entropy");
  check.Fraction(job.label_smoothing(), "label_smoothing");
  for (const double weight : job.class_weights()) {
    check.That(weight >= 1e-9 && weight <= 1e9, "class_weights",
               "each must be from 1e-9 to 1e9, not ", weight);
  }
  if (job.loss() == proto::Job::CROSS_ENTROPY) return;
  check.That(job.label_smoothing() == 0, "label_smoothing", "is for cross_entropy; remove it");
  check.That(job.class_weights().empty(), "class_weights", "is for cross_entropy; remove it");
}

void Check(const proto::Interval& interval, const Checker& check) {
  check.That(interval.unit_case() != proto::Interval::UNIT_NOT_SET, "",
             "say how often, as in '{steps: 200}' or '{epochs: 5}'");
  if (interval.has_steps()) check.Whole(interval.steps(), "steps", 1);
  if (interval.has_epochs()) check.Whole(interval.epochs(), "epochs", 1);
}

void CheckMeasure(const proto::Job& job, proto::Job::Measure measure, std::string_view key,
                  const Checker& check) {
  check.That(measure != proto::Job::ACCURACY || job.loss() != proto::Job::MSE, key,
             "mse has no accuracy; write '", key.substr(key.rfind('.') + 1), ": loss'");
  CheckIsAmongMetrics(job, measure, key, check);
}

// What happens between steps.
void ResolveIntervals(proto::Job& job, const Checker& check) {
  if (job.has_eval_every()) {
    Check(job.eval_every(), check.Within("eval_every"));
    CheckHasEvaluation(job, "eval_every", check);
    check.That(!job.sweep().has_halving(), "eval_every",
               "halving goes by the evaluation of each epoch; remove one of the two");
  }
  if (job.has_checkpoint_every()) Check(job.checkpoint_every(), check.Within("checkpoint_every"));
  if (job.has_log_every()) check.Whole(job.log_every(), "log_every", 1);
  if (job.has_ema()) {
    if (!job.ema().has_decay()) job.mutable_ema()->set_decay(0.999);
    check.Fraction(job.ema().decay(), "ema.decay");
  }
  if (job.optimizer().schedule().kind() == proto::LrSchedule::PLATEAU) {
    CheckHasEvaluation(job, "optimizer.schedule.kind", check);
    CheckMeasure(job, job.optimizer().schedule().by(), "optimizer.schedule.by", check);
  }
}

void ResolveKeepBest(proto::Job& job, const Checker& check) {
  if (job.has_patience()) check.Whole(job.patience(), "patience", 1);
  if (job.keep_best() == proto::Job::MEASURE_UNSPECIFIED) {
    if (!job.has_patience()) return;
    job.set_keep_best(proto::Job::LOSS);
  }
  CheckHasEvaluation(job, job.has_patience() ? "patience" : "keep_best", check);
  CheckMeasure(job, job.keep_best(), "keep_best", check);
}

}  // namespace

absl::Status ResolveJob(proto::Job& job) {
  absl::Status first_error;
  const Checker check("", first_error);
  job.set_seed(job.seed());
  job.set_tf32(job.tf32());
  if (job.cpu_isa() == proto::Job::CPU_ISA_UNSPECIFIED) job.set_cpu_isa(proto::Job::NATIVE);
  if (job.reproducible() == proto::Job::REPRODUCIBLE_UNSPECIFIED) {
    job.set_reproducible(proto::Job::WARN);
  }
  if (job.on_nonfinite() == proto::Job::ON_NONFINITE_UNSPECIFIED) {
    job.set_on_nonfinite(proto::Job::STOP);
  }
  if (job.conv_algorithm() == proto::Job::CONV_ALGORITHM_UNSPECIFIED)
    job.set_conv_algorithm(proto::Job::AUTO);
  if (job.wire() == proto::Job::WIRE_UNSPECIFIED) job.set_wire(proto::Job::FP32);
  job.set_staleness(job.staleness());
  check.Whole(job.staleness(), "staleness", 0, Schedule::kMaxStaleness);
  if (job.precision() == proto::PRECISION_UNSPECIFIED) job.set_precision(proto::FP32);
  check.That(job.precision() == proto::FP32 || job.program().empty(), "precision",
             "is for job files; a program sets its own, as with torch.autocast");
  check.That(!job.recompute() || job.program().empty(), "recompute",
             "is for job files; a program has torch.utils.checkpoint");
  if (job.program().empty()) {
    CheckInput(job, check.Within("model"));
    ResolveModel(*job.mutable_model(), check.Within("model"));
    RETURN_IF_ERROR(first_error);
    ResolveLoss(job, check);
    ResolveData(job, check.Within("data"));
    ResolveEmbeddings(job, check);
  }
  Resolve(*job.mutable_batch(), check.Within("batch"));
  ResolveOptimizer(*job.mutable_optimizer(), check.Within("optimizer"));
  CheckMetricNames(job, check);
  ResolveKeepBest(job, check);
  ResolveIntervals(job, check);
  check.Whole(job.stop_at_step(), "stop_at_step", 0, int64_t{1} << 40);
  if (job.has_steps()) {
    check.Whole(job.steps(), "steps", 0);
  } else {
    check.That(job.has_epochs(), "epochs", "missing; add 'epochs: 2' or 'steps: 500'");
    check.Whole(job.epochs(), "epochs", 1);
  }
  return first_error;
}

}  // namespace tally
