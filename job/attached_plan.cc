#include "job/attached_plan.h"

#include <array>
#include <cmath>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/numbers/layout.h"
#include "common/protocol/wire.h"
#include "job/checker.h"
#include "job/embedding_rules.h"
#include "job/job_file.h"
#include "job/job_rules.h"
#include "job/optimizer_rules.h"
#include "job/program_probe.h"

namespace tally {
namespace {

using Values = google::protobuf::RepeatedField<double>;

constexpr size_t kMaxGroupBytes = 32 << 20;

absl::Status ResolveGroups(proto::Program& program) {
  if (program.ByteSizeLong() > kMaxGroupBytes) {
    return InputError("the scheduler's values for all steps and groups pass the limit of ",
                      Bytes(kMaxGroupBytes), "; use fewer groups, or change the rate less often");
  }
  for (const proto::ParamGroup& group : program.groups()) {
    for (const auto& [name, list] : ListsOf(group)) {
      for (const double value : *list) RETURN_IF_ERROR(CheckSetting(name, value));
    }
  }
  absl::Status first_error;
  for (int i = 0; i < program.groups_size(); ++i) {
    if (!program.groups(i).has_optimizer()) continue;
    ResolveGroupOptimizer(*program.mutable_groups(i)->mutable_optimizer(),
                          Checker(absl::StrCat("param_groups[", i, "]"), first_error));
  }
  return first_error;
}

absl::Status AssignOptimizers(proto::Plan& plan) {
  for (proto::Tensor& tensor : *plan.mutable_layout()->mutable_tensors()) {
    const bool is_trained = tensor.role() == proto::Tensor::PARAMETER && !tensor.frozen();
    if (tensor.part() != 0 ||
        !Range{is_trained ? 1 : 0, plan.program().groups_size() + 1}.Contains(tensor.group())) {
      return InputError("tensor '", tensor.name(), "' is in no group of the optimizer");
    }
    const int group = tensor.group() - 1;
    const bool has_own = group >= 0 && plan.program().groups(group).has_optimizer();
    RETURN_IF_ERROR(MarkIfWhole(
        has_own ? plan.program().groups(group).optimizer() : plan.job().optimizer(), tensor));
  }
  return absl::OkStatus();
}

absl::Status CheckEmbeddings(const proto::Plan& plan) {
  absl::Status first_error;
  for (const proto::EmbeddingTable& table : plan.layout().embeddings()) {
    if (!Range{1, plan.program().groups_size() + 1}.Contains(table.group()))
      return InputError("embedding table '", table.name(), "' is in no group of the optimizer");
    const proto::ParamGroup& group = plan.program().groups(table.group() - 1);
    const auto greatest = [](const Values& list) {
      return list.empty() ? 0 : std::ranges::max(list);
    };
    proto::Optimizer optimizer = group.has_optimizer() ? group.optimizer() : plan.job().optimizer();
    optimizer.set_momentum(greatest(group.momentum()));
    first_error.Update(CheckUpdatesRows(optimizer, greatest(group.weight_decay())));
    CheckGoesWithEmbeddings(plan.job(), Checker("", first_error));
  }
  return first_error;
}

// A job with nothing but a group's own kind and fixed options.
proto::Job OptionsOf(const proto::ParamGroup& group) {
  proto::Job job;
  proto::Optimizer& options = *job.mutable_optimizer() = group.optimizer();
  if (options.momentum() != 0) options.set_momentum(1);  // The lists have its values.
  return job;
}

std::string Describe(const proto::Layout& layout, int index) {
  if (index >= layout.tensors_size()) return "missing";
  const proto::Tensor& tensor = layout.tensors(index);
  std::string text = absl::StrCat("'", tensor.name(), "' of shape ", ShapeText(tensor.shape()));
  if (!tensor.type().empty()) absl::StrAppend(&text, " and type ", tensor.type());
  if (!tensor.order().empty())
    absl::StrAppend(&text, " in the order ", absl::StrJoin(tensor.order(), ", "));
  if (tensor.frozen()) return text + " (frozen)";
  if (tensor.role() != proto::Tensor::PARAMETER) return text + " (a buffer)";
  return absl::StrCat(text, " (in the optimizer's group ", tensor.group() - 1, ")");
}

std::string DescribeEmbeddings(const proto::Layout& layout, int index) {
  if (index >= layout.embeddings_size()) return "missing";
  const proto::EmbeddingTable& table = layout.embeddings(index);
  const std::string own =
      table.rows() > 0
          ? Count(table.rows(), "row")
          : absl::StrCat("seed ", table.seed(), ", deviation ", table.deviation(), ", min_count ",
                         table.min_count(), ", expire_after_steps ", table.expire_after_steps());
  return absl::StrCat("'", table.name(), "' (", Count(table.features(), "feature"), ", ", own,
                      ", in the optimizer's group ", table.group() - 1, ")");
}

std::optional<std::string> EmbeddingsDifference(const proto::Layout& ours,
                                                const proto::Layout& theirs) {
  for (int i = 0; i < std::max(ours.embeddings_size(), theirs.embeddings_size()); ++i) {
    if (DescribeEmbeddings(ours, i) == DescribeEmbeddings(theirs, i)) continue;
    if (i < ours.embeddings_size() &&
        std::ranges::count(theirs.tensors(), ours.embeddings(i).name(), &proto::Tensor::name) > 0) {
      return absl::StrCat("'", ours.embeddings(i).name(),
                          "' travels by row, and not whole (give the job sparse_embeddings=False)");
    }
    return absl::StrCat("embedding table ", i, " is ", DescribeEmbeddings(ours, i), ", not ",
                        DescribeEmbeddings(theirs, i));
  }
  return std::nullopt;
}

std::optional<std::string> TensorDifference(const proto::Layout& ours,
                                            const proto::Layout& theirs) {
  for (int i = 0; i < std::max(ours.tensors_size(), theirs.tensors_size()); ++i) {
    if (Describe(ours, i) != Describe(theirs, i)) {
      return absl::StrCat("tensor ", i, " is ", Describe(ours, i), ", not ", Describe(theirs, i));
    }
  }
  return std::nullopt;
}

std::optional<std::string> GroupDifference(const proto::ParamGroup& ours,
                                           const proto::ParamGroup& theirs, Step end) {
  // Schedulers call the host's libm, whose last digits differ. The first program's values count.
  static constexpr double kTolerance = 1e-9;
  if (ours.nesterov() != theirs.nesterov()) return "nesterov differs";
  if (const auto fields = JobDifferences(OptionsOf(theirs), OptionsOf(ours)); !fields.empty())
    return fields[0];
  for (size_t i = 0; i < ListsOf(ours).size(); ++i) {
    const auto [name, list] = ListsOf(ours)[i];
    const Values& other = *ListsOf(theirs)[i].second;
    for (Step step; step < std::min(end, Step(std::max(list->size(), other.size())));
         step = step + 1) {
      const double value = ValueAt(*list, step);
      const double wanted = ValueAt(other, step);
      if (std::abs(value - wanted) <= kTolerance * std::max(wanted, ValueAt(other, Step(0))))
        continue;
      return absl::StrFormat("%s in step %d is %.10g, not %.10g", name, step.value() + 1, value,
                             wanted);
    }
  }
  return std::nullopt;
}

proto::Job WithoutLength(proto::Job job) {
  job.clear_length();
  job.clear_reproducible();
  job.clear_log_every();
  job.clear_checkpoint_every();
  return job;
}

std::string_view FrozenDigestOf(const proto::Plan& plan) {
  const std::string_view fingerprint = plan.data_fingerprint();
  return fingerprint.substr(std::min(fingerprint.rfind("+frozen:"), fingerprint.size()));
}

bool HasFrozenWeights(const proto::Plan& plan) {
  return std::ranges::any_of(plan.layout().tensors(), [](const proto::Tensor& tensor) {
    return tensor.role() == proto::Tensor::PARAMETER && tensor.frozen();
  });
}

}  // namespace

SettingLists ListsOf(const proto::ParamGroup& group) {
  return {{{"lr", &group.lr()},
           {"weight_decay", &group.weight_decay()},
           {"momentum", &group.momentum()},
           {"beta1", &group.beta1()},
           {"beta2", &group.beta2()},
           {"eps", &group.eps()},
           {"alpha", &group.alpha()}}};
}

absl::Status CheckSetting(std::string_view name, double value) {
  if (std::isfinite(value) && value >= 0 && (value < 1 || !name.starts_with("beta")))
    return absl::OkStatus();
  return InputError("the optimizer's ", name, " cannot be ", value, "; check it and its schedule");
}

absl::Status ResolveProgram(proto::Plan& plan) {
  if (plan.job().program().empty() || !plan.variants().empty() || plan.eval_examples() < 0) {
    return Malformed("the plan is not that of an attached program");
  }
  RETURN_IF_ERROR(ResolveJob(*plan.mutable_job()));
  RETURN_IF_ERROR(MakeSchedule(plan).status());
  RETURN_IF_ERROR(ResolveGroups(*plan.mutable_program()));
  if (std::ranges::any_of(plan.program().hook_every(), [](int64_t steps) { return steps < 1; }))
    return InputError("hooks must be at least 1 step apart");
  RETURN_IF_ERROR(AssignOptimizers(plan));
  RETURN_IF_ERROR(CheckEmbeddings(plan));
  ASSIGN_OR_RETURN(const Layout layout, Layout::Pack(plan.layout()));
  *plan.mutable_layout() = layout.proto();
  return absl::OkStatus();
}

std::optional<std::string> FrozenDifference(const proto::Plan& plan, const proto::Plan& other) {
  const std::string_view ours = FrozenDigestOf(plan);
  const std::string_view theirs = FrozenDigestOf(other);
  if (ours == theirs) return std::nullopt;
  if (theirs.empty()) return "left its frozen weights out (give its job store_frozen=True)";
  if (ours.empty()) {
    return HasFrozenWeights(plan)
               ? "not left its frozen weights out (give its job store_frozen=False)"
               : "weights that the other has left out as frozen (give both store_frozen=True)";
  }
  return "other frozen weights (load the same, or call tally.seed before making the model; if "
         "processors round them differently, give the job store_frozen=True)";
}

std::optional<std::string> FirstDifference(const proto::Plan& plan, const proto::Plan& other,
                                           Step end) {
  if (auto frozen = FrozenDifference(plan, other)) return frozen;
  if (auto table = EmbeddingsDifference(plan.layout(), other.layout()))
    return "another model: " + *table;
  if (auto tensor = TensorDifference(plan.layout(), other.layout()))
    return "another model: " + *tensor;
  const auto fields = JobDifferences(WithoutLength(other.job()), WithoutLength(plan.job()));
  if (!fields.empty()) return "other settings: " + fields[0];
  if (plan.program().captured() != other.program().captured()) {
    return absl::StrCat("another engine, which would give other bytes (give job.run engine=\"",
                        other.program().captured() ? "tally" : "torch", "\")");
  }
  if (plan.program().best_metric() != other.program().best_metric()) return "another keep_best";
  if (!std::ranges::equal(plan.program().hook_every(), other.program().hook_every()) ||
      plan.program().hooks_follow_evaluations() != other.program().hooks_follow_evaluations()) {
    return "other hooks";
  }
  if (plan.program().groups_size() != other.program().groups_size()) {
    return absl::StrCat("another optimizer: it has ", Count(plan.program().groups_size(), "group"),
                        ", not ", other.program().groups_size());
  }
  for (int i = 0; i < plan.program().groups_size(); ++i) {
    if (auto setting = GroupDifference(plan.program().groups(i), other.program().groups(i),
                                       std::max(end, Step(1)))) {
      return absl::StrCat("another optimizer: in group ", i, ", ", *setting);
    }
  }
  if (plan.train_examples() != other.train_examples() ||
      plan.eval_examples() != other.eval_examples()) {
    return absl::StrCat("other data: ", plan.train_examples(), " training and ",
                        plan.eval_examples(), " evaluation examples, not ", other.train_examples(),
                        " and ", other.eval_examples());
  }
  if (plan.data_fingerprint() != other.data_fingerprint()) {
    return "other data: its examples differ (to split or order them at random, call tally.seed "
           "first)";
  }
  return std::nullopt;
}

absl::Status CheckWorkerFits(const proto::Plan* registered, const Plan& plan) {
  if ((registered != nullptr) != plan.workers_bring_model) {
    return InputError(
        registered != nullptr
            ? "this job is from a job file, and its workers take no program; remove '-- PROGRAM'"
            : "this job is an attached program's; add '-- PROGRAM', as the other workers have it");
  }
  if (registered == nullptr) return absl::OkStatus();
  auto other = FirstDifference(*registered, plan.message, plan.schedule.end());
  if (!other) other = ProbeDifference(registered->probe(), plan.message.probe());
  if (other) {
    return InputError("beside the job, this worker's program has ", Printable(*other),
                      "; run the same program on every host");
  }
  const absl::StatusOr<Schedule> schedule = MakeSchedule(*registered);
  if (schedule.ok() && schedule->end() == plan.schedule.end()) return absl::OkStatus();
  return InputError("this worker's program does not have the job's ",
                    Count(plan.schedule.end().value(), "step"),
                    "; run the same program on every host");
}

}  // namespace tally
