#include "server/coordinator/reproducibility.h"

#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/protocol/wire.h"

namespace tally {
namespace {

constexpr size_t kMaxWarning = 400;

}  // namespace

Reproducibility::Reproducibility(EventLog& events, const Plan& plan,
                                 const proto::Manifest* checkpoint)
    : events_(events), plan_(plan) {
  if (checkpoint == nullptr) return;
  arithmetic_ = checkpoint->arithmetic();
  mixed_ = checkpoint->mixed();
  resumed_at_ = checkpoint->id().version();
  changed_at_ = checkpoint->arithmetic_changed_at();
}

absl::Status Reproducibility::Check(const std::string& worker, const proto::Ready& ready) {
  for (const std::string& warning : ready.determinism_warnings())
    RETURN_IF_ERROR(Warn(Printable(warning.substr(0, kMaxWarning))));
  const proto::ArithmeticClass& arithmetic = ready.arithmetic();
  if (arithmetic_.hash().empty()) arithmetic_ = arithmetic;
  if (!has_had_worker_ && Supersedes(arithmetic, arithmetic_)) ChangeTo(arithmetic);
  // A program that does not repeat itself has no class to compare.
  if (arithmetic.hash() != arithmetic_.hash() && (!mixed_ || plan_.uses_own_back_end)) {
    RETURN_IF_ERROR(Warn(
        absl::StrCat(worker, " rounds differently: its class is ", DescribeClass(arithmetic),
                     ", and the job's is ", DescribeClass(arithmetic_)),
        plan_.uses_own_back_end ? "use CPUs alone or one kind of GPU, and the same release of tally"
                                : "use one kind of processor, and the same program and libraries"));
  }
  has_had_worker_ = true;
  return absl::OkStatus();
}

void Reproducibility::ChangeTo(const proto::ArithmeticClass& later) {
  if (resumed_at_ > 0) {
    events_.Note("note: the arithmetic changed at step ", resumed_at_, ", from ",
                 DescribeClass(arithmetic_), " to ", DescribeClass(later),
                 "; the steps from here on repeat on any CPU, and those before only in the release "
                 "that ran them");
  }
  arithmetic_ = later;
  changed_at_ = resumed_at_;
}

absl::Status Reproducibility::Warn(const std::string& reason, std::string_view remedy) {
  if (plan_.job().reproducible() == proto::Job::REQUIRE) {
    return absl::FailedPreconditionError(absl::StrCat(
        reason, "; the job has 'reproducible: require'", remedy.empty() ? "" : ", so ", remedy));
  }
  mixed_ = true;
  if (noted_.insert(reason).second) {
    events_.Note("warning: ", reason, "; this run will not repeat byte for byte",
                 remedy.empty() ? "" : "; ", remedy);
  }
  return absl::OkStatus();
}

void Reproducibility::Save(proto::Manifest& manifest) const {
  *manifest.mutable_arithmetic() = arithmetic_;
  manifest.set_mixed(mixed_);
  manifest.set_arithmetic_changed_at(changed_at_);
}

void Reproducibility::Describe(proto::JobStatus& status) const {
  status.set_reproducible(!mixed_);
  if (changed_at_ > 0) status.set_arithmetic_changed_at(changed_at_);
}

}  // namespace tally
