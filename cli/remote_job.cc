#include "cli/remote_job.h"

#include <utility>

namespace tally {

absl::StatusOr<Remote> RemoteAt(const std::string& address, const Flags& flags) {
  ASSIGN_OR_RETURN(const Address parsed, Address::Parse(address));
  ASSIGN_OR_RETURN(Credentials credentials, CredentialsOf(flags));
  RETURN_IF_ERROR(credentials.CheckExposure(parsed));
  if (NamesFolder(flags.target)) RETURN_IF_ERROR(credentials.TakeTokenFrom(flags.target));
  return Remote{parsed.text(), std::move(credentials)};
}

}  // namespace tally
