#include "common/numbers/totals.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "proto/totals.pb.h"

namespace tally {
namespace {

using Numbers = google::protobuf::Map<std::string, double>;

// Schedules call the host's libm, whose last digits differ. The earlier slice's values count.
constexpr double kTolerance = 1e-9;

template <typename Map>
std::set<typename Map::key_type> KeysOf(const Map& left, const Map& right) {
  std::set<typename Map::key_type> keys;
  for (const Map* map : {&left, &right}) {
    for (const auto& [key, unused] : *map) keys.insert(key);
  }
  return keys;
}

std::optional<std::string> FirstDifference(const Numbers& left, const Numbers& right) {
  for (const std::string& name : KeysOf(left, right)) {
    if (!left.contains(name) || !right.contains(name)) return name;
    const double a = left.at(name);
    const double b = right.at(name);
    if (a != b && !(std::abs(a - b) <= kTolerance * std::min(std::abs(a), std::abs(b))))
      return name;
  }
  return std::nullopt;
}

const proto::Changes& ChangesIn(const Totals& totals) {
  return totals.changes ? *totals.changes : proto::Changes::default_instance();
}

// A slice that leaves a counter alone has no say in it, since a module need not run in each.
std::optional<int> CounterInDispute(const Totals& left, const Totals& right) {
  for (const int tensor : KeysOf(ChangesIn(left).increments(), ChangesIn(right).increments())) {
    if (left.Present(tensor) > 0 && right.Present(tensor) > 0 &&
        left.Increment(tensor) != right.Increment(tensor)) {
      return tensor;
    }
  }
  return std::nullopt;
}

std::optional<int> WriteInDispute(const proto::Changes& left, const proto::Changes& right) {
  for (const int tensor : KeysOf(left.writes(), right.writes())) {
    if (!left.writes().contains(tensor) || !right.writes().contains(tensor) ||
        left.writes().at(tensor).offset() != right.writes().at(tensor).offset() ||
        left.writes().at(tensor).data() != right.writes().at(tensor).data()) {
      return tensor;
    }
  }
  return std::nullopt;
}

proto::Changes Agree(const Totals& left, const Totals& right) {
  const proto::Changes& ours = ChangesIn(left);
  const proto::Changes& theirs = ChangesIn(right);
  for (const proto::Changes* side : {&ours, &theirs}) {
    if (side->disagreement_case() != proto::Changes::DISAGREEMENT_NOT_SET) return *side;
  }
  proto::Changes sum;
  if (const auto setting = FirstDifference(ours.settings(), theirs.settings())) {
    sum.set_on_number(*setting);
  } else if (const auto number = FirstDifference(ours.state(), theirs.state())) {
    sum.set_on_number(*number);
  } else if (const auto counter = CounterInDispute(left, right)) {
    sum.set_on_tensor(*counter);
  } else if (const auto tensor = WriteInDispute(ours, theirs)) {
    sum.set_on_tensor(*tensor);
  } else {
    sum = ours;
    sum.mutable_increments()->insert(theirs.increments().begin(), theirs.increments().end());
  }
  return sum;
}

}  // namespace

LoopState Totals::State() const {
  return {ChangesIn(*this).state().begin(), ChangesIn(*this).state().end()};
}

int64_t Totals::Increment(int tensor) const {
  const auto& increments = ChangesIn(*this).increments();
  const auto found = increments.find(tensor);
  return found == increments.end() ? 1 : found->second;
}

Totals operator+(Totals left, const Totals& right) {
  if (left.changes || right.changes)
    left.changes = std::make_shared<const proto::Changes>(Agree(left, right));
  left.examples += right.examples;
  left.loss += right.loss;
  left.weight += right.weight;
  left.correct += right.correct;
  left.nonfinite |= right.nonfinite;
  for (const auto& [tensor, examples] : right.absent) left.absent[tensor] += examples;
  for (const auto& [name, metric] : right.metrics) {
    left.metrics[name].sum += metric.sum;
    left.metrics[name].weight += metric.weight;
  }
  return left;
}

}  // namespace tally
