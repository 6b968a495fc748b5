#include "cluster/launch/rendezvous.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "common/storage/location.h"
#include "server/store/run_folder.h"
#include "server/store/run_store.h"

namespace tally {
namespace {

absl::StatusOr<std::optional<std::string>> AwaitAddress(const Path& folder, absl::Duration patience,
                                                        Reporter& reporter) {
  static constexpr absl::Duration kWaitIfDone = absl::Seconds(5);
  const absl::Time start = absl::Now();
  for (bool first = true;; first = false) {
    RETURN_IF_ERROR(RunFolder::CheckOwner(folder));
    if (std::optional<std::string> address = RunFolder::ReadAddress(folder)) return address;
    const absl::Duration waited = absl::Now() - start;
    if (waited >= std::min(patience, kWaitIfDone)) {
      const absl::StatusOr<proto::JobStatus> outcome = RunFolder::ReadOutcome(folder);
      if (IsDone(outcome)) return std::nullopt;
    }
    if (waited >= patience) break;
    if (first) reporter.Log(absl::StrCat("waiting for server 0 to start in ", folder.string()));
    absl::SleepFor(absl::Milliseconds(100));
  }
  return absl::UnavailableError(absl::StrCat(
      "no server started in ", folder.string(), " for ", absl::FormatDuration(patience),
      "; check that it is the --out of server 0, or raise --patience"));
}

Process::Resolver FollowFolder(const std::string& folder, std::string first_address) {
  return [folder, latest = std::move(first_address)](const std::string& address) mutable {
    if (address != folder) return address;
    return latest = RunFolder::ReadAddress(folder).value_or(latest);
  };
}

}  // namespace

bool NamesFolder(const std::string& text) {
  return IsFolder(text) || IsInBucket(text) || !absl::StrContains(text, ':') ||
         (absl::StrContains(text, '/') && !absl::StrContains(text, "://"));
}

absl::StatusOr<std::optional<Process::Network>> FindFirstServer(const std::string& target,
                                                                Credentials credentials,
                                                                absl::Duration patience,
                                                                Reporter& reporter) {
  if (!NamesFolder(target)) {
    ASSIGN_OR_RETURN(const Address address, Address::Parse(target));
    RETURN_IF_ERROR(credentials.CheckExposure(address));
    return Process::Network{.credentials = std::move(credentials)};
  }
  ASSIGN_OR_RETURN(std::optional<std::string> address, AwaitAddress(target, patience, reporter));
  if (!address) return std::nullopt;
  RETURN_IF_ERROR(credentials.TakeTokenFrom(target));
  return Process::Network{nullptr, std::move(credentials),
                          FollowFolder(target, *std::move(address))};
}

}  // namespace tally
