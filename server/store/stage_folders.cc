#include "server/store/stage_folders.h"

#include <utility>

#include "common/base/errors.h"
#include "common/base/files.h"

namespace tally {

absl::StatusOr<StageFolders> StageFolders::Open(const Path& out) {
  StageFolders folders;
  ASSIGN_OR_RETURN(folders.folders_[0], RunFolder::Open(out));
  return folders;
}

Path StageFolders::LastIn(const Path& out) {
  int stage = 0;
  while (IsFolder(RunStore::StageFolder(out, stage + 1))) ++stage;
  return RunStore::StageFolder(out, stage);
}

absl::StatusOr<RunFolder*> StageFolders::Get(int stage) {
  if (!folders_.contains(stage)) {
    ASSIGN_OR_RETURN(std::unique_ptr<RunFolder> folder,
                     RunFolder::Open(RunStore::StageFolder(first().disk().Whereabouts(), stage)));
    if (!address_.empty()) RETURN_IF_ERROR(folder->Announce(address_, token_));
    folders_[stage] = std::move(folder);
  }
  return folders_[stage].get();
}

absl::Status StageFolders::Announce(std::string address, std::string token) {
  address_ = std::move(address);
  token_ = std::move(token);
  for (const auto& [stage, folder] : folders_) RETURN_IF_ERROR(folder->Announce(address_, token_));
  return absl::OkStatus();
}

}  // namespace tally
