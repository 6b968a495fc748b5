#include "cli/remote_job.h"

#include <iostream>
#include <utility>

#include "server/store/stage_folders.h"

namespace tally {

absl::StatusOr<Remote> RemoteAt(const std::string& address, const Flags& flags) {
  ASSIGN_OR_RETURN(const Address parsed, Address::Parse(address));
  ASSIGN_OR_RETURN(Credentials credentials, CredentialsOf(flags));
  RETURN_IF_ERROR(credentials.CheckExposure(parsed));
  if (NamesFolder(flags.target)) RETURN_IF_ERROR(credentials.TakeTokenFrom(flags.target));
  return Remote{parsed.text(), std::move(credentials)};
}

void WarnOfSilence(const absl::Status& cause) {
  const std::string_view message = cause.message();
  std::cerr << "warning: " + Printable(message.substr(0, message.find("; "))) + "\n";
}

void PointToLastStage(const Path& folder) {
  const Path last = StageFolders::LastIn(folder);
  if (last == folder || RunFolder::ReadAddress(folder)) return;
  std::cerr << Printable("this is its program's first job; the last is in " + last.string()) + "\n";
}

}  // namespace tally
