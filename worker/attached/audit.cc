#include "worker/attached/audit.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/numbers/random.h"
#include "common/protocol/plan.h"
#include "job/program_probe.h"

namespace tally::attached {
namespace {

// After its first audit, a lane has the next in its 302nd step, and from then on at even gaps. Each
// costs it two or three slices. Scripts log and save at round steps, so these avoid them.
constexpr int64_t kGrowth = 151;
constexpr int64_t kLongestGap = 1000;

std::string Names(const google::protobuf::RepeatedPtrField<std::string>& names) {
  std::vector<std::string> quoted;
  for (const std::string& name : names) quoted.push_back(Printable(Quoted(name)));
  return Some(quoted);
}

// The digest is also the program's class, which checkpoints keep. So a chunk counts only if the
// first release, which had discrete tensors frozen, took it.
bool HasGradient(const Layout& layout, const Layout::Chunk& chunk) {
  return std::ranges::any_of(chunk.segments, [&](const Layout::Segment& segment) {
    const proto::Tensor& tensor = layout.tensor(segment.tensor);
    return !tensor.frozen() && tensor.role() != proto::Tensor::DISCRETE;
  });
}

// As many examples, drawn from its own with replacement.
KeptSlice Resampled(const KeptSlice& slice) {
  const Random random(slice.batch.seed, Random::Purpose::kProbe, {});
  const std::vector<int64_t>& own = slice.batch.examples;
  KeptSlice other = slice;
  for (int64_t i = 0; i < std::ssize(own); ++i)
    other.batch.examples[i] = own[random.Bits(i) % own.size()];
  return other;
}

class AuditedEngine final : public Engine {
 public:
  AuditedEngine(std::unique_ptr<Engine> engine, Driver& driver, Audits audits, KeptSlice first,
                KeptSlice::Result result)
      : engine_(std::move(engine)),
        driver_(driver),
        audits_(audits),
        kept_(std::move(first)),
        result_(std::move(result)) {}

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override {
    // After a refusal the job ends, and no other slice of this lane may finish its step meanwhile.
    RETURN_IF_ERROR(refusal_);
    const LoopState state = driver_.StateOf(task.step);
    ASSIGN_OR_RETURN(Totals totals, engine_->Train(task, weights, gradient));
    const std::shared_ptr<RowsOfOrder> rows = task.table_gradient ? driver_.TakeRows() : nullptr;
    if (rows != nullptr) {
      if (rows->is_gone()) return totals;
      rows->Close();
    }
    if (std::exchange(step_, task.step) == task.step) return totals;
    if (++steps_ < due_ && task.step + 1 != audits_.end) return totals;
    due_ = std::min(steps_ * kGrowth, steps_ + kLongestGap);
    refusal_ = Audit(task.step);
    if (refusal_.ok()) {
      refusal_ = Keep({task.batch, task.step, task.slice, state,
                       static_cast<const SharedVector&>(weights), rows},
                      totals);
    }
    RETURN_IF_ERROR(refusal_);
    return totals;
  }

  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> outputs) override {
    return engine_->Evaluate(batch, weights, outputs);
  }

 private:
  bool must_repeat() const { return audits_.repeats && !audits_.warnings.any(); }

  absl::Status Audit(Step step) {
    ASSIGN_OR_RETURN(const KeptSlice::Result again,
                     kept_.Compute(driver_, audits_, /*again=*/true));
    const proto::LaneMessage::Done& audit = again.audit;
    changes_variables_ = !audit.variables().empty();
    if (!ChangeAlike(again.totals, result_.totals)) return StateOutsideTheModel(audit, step);
    if (again.digest == result_.digest || !must_repeat()) return absl::OkStatus();
    if (audit.generators().empty()) return StateOutsideTheModel(audit, step);
    return driver_.Warn(absl::StrCat("the loop draws from a random generator of its own, ",
                                     Names(audit.generators())));
  }

  // Computes the latest slice again, for the next audit: state that the loop resets now and then,
  // or uses only from some step on, would not show in the first slice. This also leaves the
  // script's variables as the latest slice has them.
  absl::Status Keep(KeptSlice latest, const Totals& totals) {
    if (changes_variables_) {
      // Slices that it has seen before may leave a queue with the same contents, but a new one not.
      RETURN_IF_ERROR(Resampled(latest).Compute(driver_, audits_).status());
    }
    kept_ = std::move(latest);
    ASSIGN_OR_RETURN(result_, kept_.Compute(driver_, audits_));
    result_.gradient.reset();
    if (!ChangeAlike(totals, result_.totals)) return StateOutsideTheModel({}, kept_.step);
    const auto bits = [](const Totals& each) { return std::bit_cast<uint64_t>(each.loss); };
    if (bits(totals) == bits(result_.totals) || !must_repeat()) return absl::OkStatus();
    RETURN_IF_ERROR(Audit(kept_.step));  // It may name the cause.
    return must_repeat() ? StateOutsideTheModel({}, kept_.step) : absl::OkStatus();
  }

  const std::unique_ptr<Engine> engine_;
  Driver& driver_;
  const Audits audits_;

  KeptSlice kept_;
  KeptSlice::Result result_;
  std::optional<Step> step_;  // Of the latest slice.
  int64_t steps_ = 0;
  int64_t due_ = kFirstAuditStep;
  bool changes_variables_ = false;  // Perhaps only those of a log.
  absl::Status refusal_;
};

}  // namespace

bool ChangeAlike(const Totals& one, const Totals& other) {
  const Totals both = one + other;
  return !both.changes || both.changes->disagreement_case() == proto::Changes::DISAGREEMENT_NOT_SET;
}

absl::StatusOr<KeptSlice::Result> KeptSlice::Compute(Driver& driver, const Audits& audits,
                                                     bool again) const {
  const Layout& layout = audits.layout;
  SharedMemory& memory = audits.memory;
  Result result;
  ASSIGN_OR_RETURN(result.gradient, memory.NewGradient());
  RowSet of_rows;
  const SliceTask task{.batch = batch, .step = step, .slice = slice, .table_gradient = &of_rows};
  ASSIGN_OR_RETURN(result.totals, driver.Train(task, state, weights, *result.gradient, rows));
  ASSIGN_OR_RETURN(result.audit, driver.Audit(again));
  Payload bytes(absl::StrFormat("%a %a", result.totals.loss, result.totals.weight));
  for (const ChunkId id : layout.AllChunks()) {
    if (!HasGradient(layout, layout.chunk(id))) continue;
    ASSIGN_OR_RETURN(const Payload chunk, memory.Read(*result.gradient, id));
    bytes.Append(chunk);
  }
  for (const KeyedRows& table : of_rows) {
    bytes.Append(std::string_view(reinterpret_cast<const char*>(table.values.data()),
                                  FloatBytes(std::ssize(table.values))));
  }
  result.digest = Sha256(bytes);
  return result;
}

absl::Status StateOutsideTheModel(const proto::LaneMessage::Done& audit, Step step) {
  return InputError(
      "a slice that is computed again in step ", step + 1,
      " gives another result, so the loop depends on state outside the model",
      audit.variables().empty() ? "" : " (it has changed " + Names(audit.variables()) + ")",
      "; each lane would have its own, so keep that in a buffer of the model, or compute it from "
      "job.step. If it is only noise, give the job deterministic=False");
}

std::unique_ptr<Engine> Audited(std::unique_ptr<Engine> engine, Driver& driver, Audits audits,
                                KeptSlice first, KeptSlice::Result result) {
  return std::make_unique<AuditedEngine>(std::move(engine), driver, audits, std::move(first),
                                         std::move(result));
}

}  // namespace tally::attached
