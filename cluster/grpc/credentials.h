#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cluster/grpc/tls.h"
#include "cluster/host/address.h"
#include "common/base/files.h"

namespace tally {

// What a process shows its peers, and asks of them: the flags --tls, --token-file and --insecure.
struct Credentials {
  std::optional<Tls> tls;
  std::string token;  // Empty if there is none.
  bool insecure = false;

  // Refuses an address off loopback, unless there is TLS or the user has accepted plain text.
  absl::Status CheckExposure(const Address& address) const;

  // Both leave a token that is there alone. The first takes that of the job in `folder`, if it has
  // one. The second is for that job's server 0: it keeps the token from before a restart, so that
  // workers can come back, and otherwise draws one. Where there are leases, it stores that
  // itself, and of several processes that do so at once, all end with the same.
  absl::Status TakeTokenFrom(const Path& folder);
  absl::Status DrawTokenFor(const Path& folder);
};

absl::StatusOr<std::string> ReadToken(const Path& path);

// Whether every user of the host may read it, if they can get to it.
bool IsPublic(const Path& path);

// Takes a time that tells nothing of where they differ.
bool SameSecret(std::string_view a, std::string_view b);

}  // namespace tally
