#include "common/base/sha256.h"

#include <array>
#include <memory>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "openssl/evp.h"

namespace tally {

std::string Sha256(const absl::Cord& bytes) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  CHECK(EVP_DigestInit(context.get(), EVP_sha256()));
  for (const std::string_view piece : bytes.Chunks()) {
    CHECK(EVP_DigestUpdate(context.get(), piece.data(), piece.size()));
  }
  std::array<unsigned char, 32> digest{};
  CHECK(EVP_DigestFinal(context.get(), digest.data(), nullptr));
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

std::string Sha256(std::string_view bytes) {
  return Sha256(absl::MakeCordFromExternal(bytes, [] {}));
}

}  // namespace tally
