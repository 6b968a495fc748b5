#include "cli/prediction.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/numbers/portable_math.h"

namespace tally {
namespace {

std::string Text(double value) {
  std::array<char, 32> digits{};
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr};
}

double Sigmoid(double logit) { return 1 / (1 + portable::Exp(-logit)); }

}  // namespace

Prediction::Prediction(proto::Job::Loss loss, const proto::Preprocessing& preprocessing,
                       int64_t outputs, bool logits)
    : loss_(loss),
      preprocessing_(preprocessing),
      outputs_(outputs),
      logits_(logits),
      chooses_class_(loss == proto::Job::CROSS_ENTROPY || preprocessing.has_labels() ||
                     !preprocessing.classes().empty()) {}

const proto::Column* Prediction::TargetOf(int64_t output) const {
  if (output < preprocessing_.targets_size())
    return &preprocessing_.targets(static_cast<int>(output));
  return preprocessing_.has_target() ? &preprocessing_.target() : nullptr;
}

std::string Prediction::OutputName(int64_t number) const {
  if (number < preprocessing_.targets_size()) return TargetOf(number)->name();
  return number < preprocessing_.classes_size() ? preprocessing_.classes(static_cast<int>(number))
                                                : absl::StrCat(number);
}

std::vector<std::string> Prediction::Names() const {
  std::vector<std::string> names;
  const auto for_each_output = [&](std::string_view name) {
    for (int64_t i = 0; i < outputs_; ++i)
      names.push_back(outputs_ == 1 ? std::string(name) : absl::StrCat(name, "_", OutputName(i)));
  };
  if (chooses_class_) {
    names = {"prediction", "probability"};
  } else {
    for_each_output(loss_ == proto::Job::MSE ? "prediction" : "probability");
  }
  if (logits_) for_each_output("logit");
  return names;
}

std::vector<std::string> Prediction::Cells(absl::Span<const float> outputs) const {
  std::vector<std::string> cells;
  if (!chooses_class_) {
    for (const double output : outputs) {
      const proto::Column* target = TargetOf(std::ssize(cells));
      const double value = target != nullptr ? output * target->std() + target->mean() : output;
      cells.push_back(Text(loss_ == proto::Job::MSE ? value : Sigmoid(output)));
    }
  } else if (outputs.size() == 1) {
    cells = {OutputName(outputs[0] > 0 ? 1 : 0), Text(Sigmoid(std::abs(outputs[0])))};
  } else {
    const float* largest = std::ranges::max_element(outputs);
    double sum = 0;
    for (const double output : outputs) sum += portable::Exp(output - *largest);
    cells = {OutputName(largest - outputs.begin()),
             Text(loss_ == proto::Job::CROSS_ENTROPY ? 1 / sum : Sigmoid(*largest))};
  }
  for (size_t i = 0; logits_ && i < outputs.size(); ++i) cells.push_back(Text(outputs[i]));
  return cells;
}

}  // namespace tally
