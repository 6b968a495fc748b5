#pragma once

#include "absl/status/statusor.h"
#include "common/base/file_system.h"
#include "common/base/range.h"
#include "common/numbers/floats.h"

namespace tally {

// Holds an attached program's first weights, as one flat vector, from their upload until the first
// checkpoint. The worker that has sent them may then die, and server 0 need not keep them in
// memory. Every call may wait for the disk.
class FirstWeightsFile {
 public:
  // Keeps a reference to `disk`.
  FirstWeightsFile(FileSystem& disk, const Path& folder)
      : disk_(&disk), path_(folder / "first-weights.part") {}

  absl::Status Append(const Payload& floats) const;
  absl::StatusOr<Payload> Read(Range floats) const;
  void Remove() const { disk_->Remove(path_); }

 private:
  FileSystem* disk_;
  Path path_;
};

}  // namespace tally
