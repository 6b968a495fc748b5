#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/files.h"

namespace tally {

// What a process needs for mutual TLS, as PEM. Whoever has a certificate from the job's authority
// belongs to the job, so hosts' names play no part, and may change.
struct Tls {
  // Every certificate is made out to this name.
  static constexpr const char* kPeerName = "tally";

  // Reads ca.crt, tls.crt and tls.key, and refuses them if any peer would.
  static absl::StatusOr<Tls> Load(const Path& folder);
  // Writes those files for a new authority. Its own key is thrown away, so it signs nothing else.
  static absl::Status Create(const Path& folder, absl::Duration validity);
  static bool AnyIn(const Path& folder);

  Path folder;
  std::string authority;
  std::string certificate;
  std::string key;
  absl::Time expiry;
};

// "2026-01-31 12:00 UTC".
std::string DateText(absl::Time time);

}  // namespace tally
