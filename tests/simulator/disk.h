#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/file_system.h"
#include "tests/simulator/dice.h"

namespace tally::simulator {

// A disk that keeps, through a power cut, only what it was told to sync, and any part of the rest.
class Disk final : public FileSystem {
 public:
  absl::Status MakeFolder(const Path& /*folder*/) override { return absl::OkStatus(); }
  absl::Status Append(const Path& file, const absl::Cord& bytes) override;
  absl::Status Sync(const Path& file_or_folder) override;
  absl::Status Rename(const Path& from, const Path& to) override;
  void Remove(const Path& file) override;
  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override;
  absl::StatusOr<int64_t> Size(const Path& file) override;
  absl::Status Read(const Path& file, int64_t offset, absl::Span<char> bytes) override;

  // While it is full, a write stores half of its bytes, and fails.
  void SetFull(bool full) { full_ = full; }
  void FlipABit(const Path& file, Dice& dice);

  // After so many more changes, the disk takes no other until Reboot.
  void CutPowerAfter(int64_t changes) { changes_left_ = changes; }
  bool powerless() const { return changes_left_ < 0; }
  void Reboot(Dice& dice);

 private:
  struct File {
    std::string bytes;
    size_t synced = 0;
  };
  using Names = std::map<std::string, std::shared_ptr<File>>;

  absl::Status Change();

  Names names_;
  Names synced_names_;
  bool full_ = false;
  int64_t changes_left_ = INT64_MAX;
};

}  // namespace tally::simulator
