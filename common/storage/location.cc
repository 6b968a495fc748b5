#include "common/storage/location.h"

#include <cstdlib>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace tally {

bool IsInBucket(const Path& path) {
  return absl::StartsWithIgnoreCase(path.native(), kBucketScheme);
}

Path Absolute(const Path& path) {
  return IsInBucket(path) ? path : std::filesystem::absolute(path);
}

Path Normalized(const Path& path) {
  const bool is_in_bucket = IsInBucket(path);
  const Path whole =
      is_in_bucket ? path.native().substr(kBucketScheme.size()) : Absolute(path).native();
  Path normal = whole.lexically_normal();
  if (!normal.has_filename()) normal = normal.parent_path();
  return is_in_bucket ? Path(absl::StrCat(kBucketScheme, normal.native())) : normal;
}

const char* TrustedAuthorities() {
  const char* asked = std::getenv("SSL_CERT_FILE");
  if (asked != nullptr && *asked != '\0') return asked;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (Exists(path)) return path;
  }
  return nullptr;
}

}  // namespace tally
