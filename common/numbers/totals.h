#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace tally {

namespace proto {
class Changes;
}  // namespace proto

// `Changes.state` of proto/totals.proto.
using LoopState = std::map<std::string, double>;

// The figures of a slice, or of a node of the sum tree. See `Totals` in proto/totals.proto.
struct Totals {
  int64_t examples = 0;
  double loss = 0;
  double weight = 0;
  double correct = 0;
  std::map<int, int64_t> absent;  // By tensor: the examples of the slices that lack it.
  bool nonfinite = false;

  struct Metric {
    double sum = 0;
    double weight = 0;
  };
  std::map<std::string, Metric> metrics;
  std::shared_ptr<const proto::Changes> changes;  // Null if there are none.

  // Those of the metrics that have one.
  std::map<std::string, double> Means() const {
    std::map<std::string, double> means;
    for (const auto& [name, metric] : metrics) {
      if (metric.weight > 0) means[name] = metric.sum / metric.weight;
    }
    return means;
  }

  // The examples of the slices that produced `tensor`.
  int64_t Present(int tensor) const {
    const auto found = absent.find(tensor);
    return examples - (found == absent.end() ? 0 : found->second);
  }

  LoopState State() const;
  // What a counter that is present goes up by.
  int64_t Increment(int tensor) const;

  friend Totals operator+(Totals left, const Totals& right);
};

}  // namespace tally
