#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/numbers/batch.h"
#include "proto/job.pb.h"

namespace tally {

// What the metrics need of a model's outputs on some examples. Its bytes are those of `form`, and
// then those of each list.
struct SliceSummary {
  enum class Task : uint8_t {
    kOneClass,    // Each example is of one class. A single yes-or-no output makes two classes.
    kManyLabels,  // Each output answers yes or no.
    kRegression,
  };

  // It settles the length of each list.
  struct Form {
    static Form Of(proto::Job::Loss loss, bool has_labels, int64_t examples, int64_t outputs,
                   bool has_scores);

    bool Is(Task other) const { return task == static_cast<int64_t>(other); }
    bool is_binary() const { return Is(Task::kOneClass) && width == 2; }
    // Of two classes, only the second has scores.
    int64_t scores_per_example() const { return has_scores == 0 ? 0 : is_binary() ? 1 : width; }
    int64_t Bytes() const;

    // All of one type, so that there is no padding, and any bytes make a value.
    int64_t task = 0;
    int64_t examples = 0;
    int64_t width = 0;  // Classes, labels or targets.
    int64_t has_scores = 0;
  };

  struct Choice {
    int32_t label;
    int32_t predicted;
    int32_t rank;  // How many classes the model prefers to the true one.
  };
  // The bits of an answer.
  static constexpr uint8_t kTrue = 1;
  static constexpr uint8_t kPredicted = 2;
  // Sums over the examples.
  struct Errors {
    double absolute = 0;
    double squared = 0;
  };

  static SliceSummary Of(proto::Job::Loss loss, const Batch& batch, absl::Span<const float> outputs,
                         bool with_scores);
  std::string Encode() const;
  // Checks the bytes of the next slice, and takes its examples in.
  absl::Status Append(std::string_view bytes);

  Form form;
  std::vector<Choice> choices;   // For kOneClass: by example.
  std::vector<uint8_t> answers;  // For kManyLabels: [example][label].
  std::vector<Errors> errors;    // For kRegression: by target.
  std::vector<float> scores;     // [example][class]: log-odds, and never NaN.
};

}  // namespace tally
