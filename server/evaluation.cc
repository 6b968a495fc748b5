#include "server/evaluation.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/errors.h"
#include "common/sum_tree.h"
#include "common/wire.h"

namespace tally {

absl::Status Evaluation::Add(const proto::SliceEvaluated& result) {
  if (Version(result.version()) != version_) return absl::OkStatus();
  ASSIGN_OR_RETURN(Totals totals, Decode(result.totals()));
  const int64_t slice = result.slice();
  if (!Range{0, slices_.count()}.Contains(slice) ||
      totals.examples != slices_.Slice(slice).size()) {
    return Malformed(absl::StrCat("the evaluation has no slice ", slice, " of ",
                                  Count(totals.examples, "example")));
  }
  if (results_[slice].examples == 0) results_[slice] = std::move(totals);
  while (!missing_.empty() && results_[missing_.lo].examples > 0) ++missing_.lo;
  while (!missing_.empty() && results_[missing_.hi - 1].examples > 0) --missing_.hi;
  return absl::OkStatus();
}

proto::EvaluationResult Evaluation::Result(bool with_accuracy) const {
  const Totals sum =
      SumTree::Sum({0, slices_.count()}, [&](int64_t slice) { return results_[slice]; });
  proto::EvaluationResult result;
  result.set_step(version_.value());
  result.set_examples(sum.examples);
  result.set_loss(sum.loss / sum.weight);
  if (with_accuracy) result.set_accuracy(sum.correct / static_cast<double>(sum.examples));
  return result;
}

std::string DescribeEvaluation(const proto::EvaluationResult& result) {
  std::string text = absl::StrFormat("eval loss %.4g", result.loss());
  if (result.has_accuracy()) absl::StrAppendFormat(&text, ", accuracy %.4f", result.accuracy());
  return text;
}

}  // namespace tally
