#include "common/base/sha256.h"

#include <array>
#include <memory>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "openssl/evp.h"

namespace tally {

struct Sha256Stream::Context {
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> digest{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

Sha256Stream::Sha256Stream() : context_(std::make_unique<Context>()) {
  CHECK(EVP_DigestInit(context_->digest.get(), EVP_sha256()));
}

Sha256Stream::~Sha256Stream() = default;

void Sha256Stream::Add(std::string_view bytes) {
  CHECK(EVP_DigestUpdate(context_->digest.get(), bytes.data(), bytes.size()));
}

void Sha256Stream::Add(const absl::Cord& bytes) {
  for (const std::string_view piece : bytes.Chunks()) Add(piece);
}

std::string Sha256Stream::Finish() {
  std::array<unsigned char, 32> digest{};
  CHECK(EVP_DigestFinal(context_->digest.get(), digest.data(), nullptr));
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

std::string Sha256(const absl::Cord& bytes) {
  Sha256Stream stream;
  stream.Add(bytes);
  return stream.Finish();
}

std::string Sha256(std::string_view bytes) {
  Sha256Stream stream;
  stream.Add(bytes);
  return stream.Finish();
}

}  // namespace tally
