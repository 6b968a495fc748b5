#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/store/run_folder.h"

namespace tally {

// The folders of one process's jobs. Only an attached program has several, and the later ones lie
// within the first.
class StageFolders {
 public:
  // Opens the first. For `leased`, see RunFolder::OpenLeased.
  static absl::StatusOr<StageFolders> Open(const Path& out, FileSystem* leased = nullptr);
  // Of those that are there, whoever has made them.
  static Path LastIn(const Path& out);

  RunFolder& first() { return *folders_.begin()->second; }
  RunFolder& last() { return *folders_.rbegin()->second; }
  const std::map<int, std::unique_ptr<RunFolder>>& all() const { return folders_; }
  // Opens it, unless it is open.
  absl::StatusOr<RunFolder*> Get(int stage);

  // RunFolder::Announce, for those that are open and those to come.
  absl::Status Announce(std::string address, std::string token);

 private:
  std::map<int, std::unique_ptr<RunFolder>> folders_;
  std::string address_;
  std::string token_;
};

}  // namespace tally
