#include "cluster/grpc/credentials.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/storage/buckets.h"
#include "common/storage/location.h"
#include "openssl/crypto.h"
#include "openssl/rand.h"
#include "server/leases/lease_files.h"
#include "server/store/run_folder.h"

namespace tally {
namespace {

constexpr size_t kLongestToken = 1024;

}  // namespace

absl::Status Credentials::CheckExposure(const Address& address) const {
  if (tls || insecure || address.IsLoopback()) return absl::OkStatus();
  return InputError(address.text(),
                    " is not a loopback address, so others could read or spoil the job; add --tls "
                    "DIR, from 'tally certs DIR', or on a network that you trust, --insecure");
}

absl::Status Credentials::TakeTokenFrom(const Path& folder) {
  const Path path = RunFolder::TokenPath(folder);
  if (!token.empty() || !IsThere(path)) return absl::OkStatus();
  ASSIGN_OR_RETURN(token, ReadToken(path));
  return absl::OkStatus();
}

absl::Status Credentials::DrawTokenFor(const Path& folder) {
  if (!IsPublic(RunFolder::TokenPath(folder))) TakeTokenFrom(folder).IgnoreError();
  if (!token.empty()) return absl::OkStatus();
  std::array<char, 32> random{};
  CHECK_EQ(RAND_bytes(reinterpret_cast<unsigned char*>(random.data()), random.size()), 1);
  token = absl::BytesToHexString({random.data(), random.size()});
  if (!LeaseFiles::AreUsedIn(folder)) return absl::OkStatus();
  const Path path = RunFolder::TokenPath(folder);
  ASSIGN_OR_RETURN(const std::shared_ptr<ObjectStore> store, OpenStore(folder));
  // As in a copy of a bucket's run.
  if (const auto found = store->Stat(path); found.ok() && IsPublic(path))
    store->Remove(path, found->version).IgnoreError();
  absl::Status stored = Retry(BackOffBriefly, [&] { return store->Create(path, token + "\n"); });
  if (!absl::IsAlreadyExists(stored)) return stored;
  ASSIGN_OR_RETURN(token, ReadToken(path));
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadToken(const Path& path) {
  static constexpr std::string_view kRemedy =
      "; make a token with: (umask 077; openssl rand -hex 32 > FILE)";
  const absl::StatusOr<std::string> text =
      IsInBucket(path) ? FileSystemOf(path).ReadAll(path) : ReadFile(path);
  if (!text.ok()) return InputError(text.status().message(), Exists(path) ? "" : kRemedy);
  const std::string_view token =
      absl::StripAsciiWhitespace(absl::StripPrefix(*text, "\xEF\xBB\xBF"));
  if (token.empty() || token.size() > kLongestToken ||
      !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return InputError(path.string(), " does not hold one word of 1 to ", kLongestToken,
                      " ASCII characters", kRemedy);
  }
  return std::string(token);
}

bool IsPublic(const Path& path) {
  using std::filesystem::perms;
  std::error_code error;
  const perms allowed = std::filesystem::status(path, error).permissions();
  return !error && (allowed & perms::others_read) != perms::none;
}

bool SameSecret(std::string_view a, std::string_view b) {
  const std::string digest = Sha256(a);
  return CRYPTO_memcmp(digest.data(), Sha256(b).data(), digest.size()) == 0;
}

}  // namespace tally
