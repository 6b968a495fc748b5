#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/files.h"

namespace tally {

// A timeline of this process's tasks, in the Trace Event Format. That allows a list which is never
// closed, so the processes of one host can add to one file, and a killed one spoils nothing.
class Trace {
 public:
  // With `fresh`, it starts the file anew. It refuses one that is not a trace.
  static absl::StatusOr<std::unique_ptr<Trace>> Open(const Path& path, std::string_view process,
                                                     bool fresh);
  explicit Trace(File file) : file_(std::move(file)) {}
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { Flush(); }

  // Thread-safe. Events past the first million are dropped.
  void Add(const char* name, absl::Time begin, absl::Time end);

 private:
  void Flush();

  const File file_;
  std::mutex mutex_;
  std::string lines_;
  int64_t events_ = 0;
};

}  // namespace tally
