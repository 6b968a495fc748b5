#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file_system.h"
#include "common/numbers/floats.h"
#include "proto/checkpoint.pb.h"
#include "server/store/checkpoint_files.h"

namespace tally {

// The file of what a run's hooks have decided, so that a rollback need not ask them again.
// docs/checkpoints.md gives its format. Every call may wait for the disk.
class Journal {
 public:
  Journal(const CheckpointFiles& files, uint32_t run)
      : disk_(files.disk()), path_(files.folder() / CheckpointFiles::kJournal), run_(run) {}

  // Oldest first, up to the first that is cut short, damaged or of another run.
  absl::StatusOr<std::vector<proto::Decision>> Read();
  // After Read. Once it has succeeded, this decision and all before it survive a loss of power.
  absl::Status Append(const proto::Decision& decision);

 private:
  FileSystem& disk_;
  const Path path_;
  const uint32_t run_;
  Payload records_;
  bool file_is_whole_ = false;  // It holds `records_`, and nothing else.
};

}  // namespace tally
