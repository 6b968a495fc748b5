#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "data/source.h"

namespace tally {

// Takes decoded examples, for a file of the cache: the inputs, a float for each target, any
// ids, a proto::Conversion, and the length of that.
class Converter {
 public:
  explicit Converter(const PendingFile& file) : file_(file) {}

  // Inputs are bytes if `preprocessing().scales_bytes()`, and otherwise floats.
  absl::Status Add(std::string_view inputs, float target);
  // For examples that each have several targets.
  absl::Status Add(std::string_view inputs, absl::Span<const float> targets);
  // After each Add, or after none.
  absl::Status AddIds(const ExampleIds& ids);
  void SetShape(const Shape& shape) {
    summary_.mutable_shape()->Assign(shape.begin(), shape.end());
  }
  proto::Preprocessing& preprocessing() { return *summary_.mutable_learnt(); }
  void Note(std::string_view note);

  absl::Status Finish();

 private:
  absl::Status SetIdsAside();
  absl::Status AppendIds();

  const PendingFile& file_;
  std::string unwritten_;
  std::vector<float> targets_;
  proto::Conversion summary_;
  // Ids may be more than memory holds, so they wait in a file of their own.
  std::optional<PendingFile> ids_file_;
  std::string unwritten_ids_;
  std::vector<int64_t> id_starts_;
};

// Maps what `convert` makes, which it does only once for each `key`. So the key must hold all that
// decides the result. Messages call the examples `name`.
absl::StatusOr<Source> Convert(const Path& name, std::string_view key,
                               absl::FunctionRef<absl::Status(Converter&)> convert);

}  // namespace tally
