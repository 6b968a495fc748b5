#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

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
  // Bytes that go after the inputs. They may be more than memory holds, so they wait in a file.
  class Deferred {
   public:
    // Keeps a reference to `target`.
    explicit Deferred(const PendingFile& target) : target_(target) {}

    int64_t size() const { return size_; }
    absl::Status Add(std::string_view bytes);
    absl::Status WriteToTarget() const;

   private:
    const PendingFile& target_;
    std::optional<PendingFile> file_;
    std::string unwritten_;
    int64_t size_ = 0;
  };

  const PendingFile& file_;
  std::string unwritten_;
  proto::Conversion summary_;
  Deferred targets_{file_};
  Deferred ids_{file_};
  Deferred id_starts_{file_};
  std::string record_;  // Of one example's ids.
};

// Maps what `convert` makes, which it does only once for each `key`. So the key must hold all that
// decides the result. Messages call the examples `name`.
absl::StatusOr<Source> Convert(const Path& name, std::string_view key,
                               absl::FunctionRef<absl::Status(Converter&)> convert);

}  // namespace tally
