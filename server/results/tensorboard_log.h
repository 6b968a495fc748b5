#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/base/file_system.h"
#include "common/numbers/floats.h"

namespace tally {

// Mirrors a metrics.jsonl as a TensorBoard event file.
//
// TensorBoard follows a file by its offset, so this one only grows. Steps that come again after a
// rollback bring the same figures, and are left out. Each process starts a file with the whole
// history, and removes those before it.
class TensorBoardLog {
 public:
  using Clock = std::function<absl::Time()>;

  // Keeps a reference to `disk`. The clock dates the events, and names their file.
  TensorBoardLog(FileSystem& disk, Path folder, Clock clock)
      : disk_(disk), folder_(std::move(folder)), clock_(std::move(clock)) {}

  // After a failure, the next call must bring all lines.
  absl::Status Add(const Payload& lines);
  // Removes the folder's event files.
  void Clear();

 private:
  FileSystem& disk_;
  Path folder_;
  Clock clock_;
  Path file_;  // Empty until it has been started.
  int64_t last_step_ = 0;
};

}  // namespace tally
