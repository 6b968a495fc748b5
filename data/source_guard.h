#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "data/source.h"

namespace tally {

// Knows what a source's arrays hold, and keeps whatever is written over them out of a run.
// Thread-safe.
class SourceGuard {
 public:
  struct Part {
    Array array;
    bool is_input;
    // Of its values as a model gets them, whatever file and type they came in.
    std::string digest;
  };

  // Reads all of its arrays.
  explicit SourceGuard(const Source& source);

  // The inputs, the targets, and any ids.
  const std::vector<Part>& parts() const { return parts_; }

  // Calls `read`, perhaps more than once. Unless this fails, the last call has seen the values that
  // the digests stand for.
  absl::Status Read(absl::FunctionRef<absl::Status()> read) const;

 private:
  using Stamps = std::vector<MappedFile::Stamp>;

  Stamps PresentStamps() const;
  absl::Status CompareValues() const;

  std::vector<Part> parts_;
  mutable std::mutex mutex_;
  mutable Stamps checked_;  // With which the files were last known to be right.
};

}  // namespace tally
