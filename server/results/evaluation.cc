#include "server/results/evaluation.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/numbers/sum_tree.h"
#include "common/protocol/wire.h"

namespace tally {

Evaluation::Evaluation(WeightsId weights, Slicing slices, absl::Span<const int> parts)
    : weights_(weights), slices_(slices), arrived_(slices.count()), missing_{0, slices.count()} {
  for (const int part : parts) {
    results_[part].resize(slices.count());
    outputs_[part].resize(slices.count());
  }
}

absl::Status Evaluation::Add(const proto::SliceEvaluated& result, Payload outputs) {
  if (WeightsId(Version(result.version()), result.ema()) != weights_ ||
      !results_.contains(result.part()))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(Totals totals, Decode(result.totals()));
  const int64_t slice = result.slice();
  if (!Range{0, slices_.count()}.Contains(slice) ||
      totals.examples != slices_.Slice(slice).size()) {
    return Malformed(absl::StrCat("the evaluation has no slice ", slice, " of ",
                                  Count(totals.examples, "example")));
  }
  if (Totals& held = results_[result.part()][slice]; held.examples == 0) {
    held = std::move(totals);
    outputs_[result.part()][slice] = std::move(outputs);
    ++arrived_[slice];
  }
  while (!missing_.empty() && Has(missing_.lo)) ++missing_.lo;
  while (!missing_.empty() && Has(missing_.hi - 1)) --missing_.hi;
  return absl::OkStatus();
}

bool Evaluation::HasPartOf(int64_t slice) const {
  return missing_.Contains(slice) && arrived_[slice] > 0 && !Has(slice);
}

Totals Evaluation::Sum(int part) const {
  return SumTree::Sum({0, slices_.count()},
                      [&](int64_t slice) { return results_.at(part)[slice]; });
}

std::string DescribeEvaluation(const proto::EvaluationResult& result) {
  // A program that scores its evaluation need not give a loss.
  std::string text =
      std::isnan(result.loss()) ? "evaluated" : absl::StrFormat("eval loss %.4g", result.loss());
  if (result.has_accuracy()) absl::StrAppendFormat(&text, ", accuracy %.4f", result.accuracy());
  for (const auto& [name, value] : std::map(result.metrics().begin(), result.metrics().end())) {
    absl::StrAppendFormat(&text, ", %s %.4g", Printable(name), value);
  }
  if (result.has_ema()) absl::StrAppend(&text, "; averaged: ", DescribeEvaluation(result.ema()));
  return text;
}

}  // namespace tally
