#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/files.h"

namespace tally {

// A file's bytes, paged in by the kernel as they are read. Copies share the mapping.
//
// If the file shrinks meanwhile, reading it ends the process with a message and exit code 1.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const Path& path);

  std::string_view bytes() const { return {start_.get(), size_}; }

 private:
  std::shared_ptr<const char> start_;
  size_t size_ = 0;
};

}  // namespace tally
