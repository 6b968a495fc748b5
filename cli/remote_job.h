#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/flags.h"
#include "cluster/grpc/grpc_client.h"
#include "cluster/launch/rendezvous.h"
#include "common/base/errors.h"
#include "server/leases/lease_files.h"
#include "server/store/run_folder.h"

// Reaches the job that `Flags::target` names.
namespace tally {

absl::StatusOr<Remote> RemoteAt(const std::string& address, const Flags& flags);

// The folder of a program that has ended speaks for its first job alone. This says so.
void PointToLastStage(const Path& folder);

void WarnOfSilence(const absl::Status& cause);

// Asks the job's server if it runs, and otherwise reads its folder.
template <typename Ask, typename Read>
auto AskOrRead(const Flags& flags, const Ask& ask, const Read& read) -> decltype(read()) {
  const bool is_folder = NamesFolder(flags.target);
  if (is_folder) RETURN_IF_ERROR(RunFolder::CheckOwner(flags.target));
  const std::optional<std::string> address =
      is_folder ? RunFolder::ReadAddress(flags.target) : flags.target;
  if (!address) return read();
  const absl::StatusOr<Remote> remote = RemoteAt(*address, flags);
  using Answer = decltype(read());
  Answer answer = remote.ok() ? ask(*remote) : Answer(remote.status());
  if (answer.ok() || !is_folder) return answer;
  // The job may have ended in between.
  if (RunFolder::ReadOutcome(flags.target).ok()) return read();
  // Unlike a lock, a lease outlasts its holder.
  if (absl::IsUnavailable(answer.status()) && LeaseFiles::AreUsedIn(flags.target)) {
    if (RunFolder::ReadAddress(flags.target) != address) return AskOrRead(flags, ask, read);
    WarnOfSilence(answer.status());
    return read();
  }
  if (!absl::StrContains(answer.status().message(), *address) && remote.ok()) return answer;
  return Prefixed(absl::StrCat("by ", RunFolder::AddressPath(flags.target).string(), " and ",
                               RunFolder::TokenPath(flags.target).string()),
                  answer.status());
}

}  // namespace tally
