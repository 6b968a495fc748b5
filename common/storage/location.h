#pragma once

#include <string>
#include <string_view>

#include "common/base/files.h"

// A Path may also be s3://BUCKET/KEY.
namespace tally {

inline constexpr std::string_view kBucketScheme = "s3://";

bool IsInBucket(const Path& path);

// The same place from any working folder.
Path Absolute(const Path& path);
// The same, without dots or a final slash.
Path Normalized(const Path& path);

// The file of the certificate authorities that this host trusts, or null. libcurl's own default is
// a file in the toolchain, which a host with only a package lacks.
const char* TrustedAuthorities();

}  // namespace tally
