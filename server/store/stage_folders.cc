#include "server/store/stage_folders.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "common/base/files.h"
#include "common/storage/buckets.h"

namespace tally {

namespace {

absl::StatusOr<std::unique_ptr<RunFolder>> OpenOne(const Path& path, FileSystem* leased) {
  return leased != nullptr ? RunFolder::OpenLeased(*leased, path) : RunFolder::Open(path);
}

}  // namespace

absl::StatusOr<StageFolders> StageFolders::Open(const Path& out, FileSystem* leased) {
  StageFolders folders;
  ASSIGN_OR_RETURN(folders.folders_[0], OpenOne(out, leased));
  return folders;
}

Path StageFolders::LastIn(const Path& out) {
  const auto names = FileSystemOf(out).List(out).value_or(std::vector<std::string>());
  int stage = 0;
  while (std::ranges::count(names, RunStore::StageFolder({}, stage + 1).string()) > 0) ++stage;
  return RunStore::StageFolder(out, stage);
}

absl::StatusOr<RunFolder*> StageFolders::Get(int stage) {
  if (!folders_.contains(stage)) {
    ASSIGN_OR_RETURN(std::unique_ptr<RunFolder> folder,
                     OpenOne(RunStore::StageFolder(first().Whereabouts(), stage),
                             first().is_leased() ? &first().disk() : nullptr));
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
