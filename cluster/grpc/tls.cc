#include "cluster/grpc/tls.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <ctime>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "openssl/pem.h"
#include "openssl/rand.h"
#include "openssl/x509v3.h"

namespace tally {
namespace {

constexpr const char* kAuthority = "ca.crt";
constexpr const char* kCertificate = "tls.crt";
constexpr const char* kKey = "tls.key";
constexpr const char* kRemedy =
    "; make a new set with 'tally certs DIR', and give every host a copy";

// Allows for hosts whose clocks are behind.
constexpr absl::Duration kBackdating = absl::Hours(24);

template <auto Free>
struct Freer {
  void operator()(auto* object) const { Free(object); }
};
template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freer<Free>>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Stream = Owned<BIO, BIO_free>;

void FreeList(STACK_OF(X509) * list) { sk_X509_pop_free(list, X509_free); }
using Certificates = Owned<STACK_OF(X509), FreeList>;

Stream Reading(const std::string& text) {
  return Stream(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

int NoPassword(char* /*password*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

absl::Time TimeOf(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

// Also drops a byte order mark, which gRPC would stumble over.
absl::StatusOr<std::string> ReadPem(const Path& path) {
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) {
    return InputError(text.status().message(), "; --tls takes a folder from 'tally certs DIR'");
  }
  return std::string(absl::StripPrefix(*text, "\xEF\xBB\xBF"));
}

absl::StatusOr<Certificates> ParseCertificates(const std::string& text, const Path& path) {
  const Stream stream = Reading(text);
  Certificates all(sk_X509_new_null());
  while (X509* next = PEM_read_bio_X509(stream.get(), nullptr, NoPassword, nullptr)) {
    sk_X509_push(all.get(), next);
  }
  if (sk_X509_num(all.get()) > 0) return all;
  return InputError(path.string(), " holds no certificate in PEM form", kRemedy);
}

// Does what a peer will do. It is better to learn of a fault here: in a handshake, the side whose
// certificate is refused is not told why. Returns when the first link of the chain expires.
absl::StatusOr<absl::Time> Verify(const Certificates& chain, const Certificates& authorities,
                                  int purpose, const Path& folder) {
  const Owned<X509_STORE, X509_STORE_free> trusted(X509_STORE_new());
  for (int i = 0; i < sk_X509_num(authorities.get()); ++i) {
    X509_STORE_add_cert(trusted.get(), sk_X509_value(authorities.get(), i));
  }
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), trusted.get(), sk_X509_value(chain.get(), 0), chain.get());
  X509_STORE_CTX_set_purpose(check.get(), purpose);
  X509_VERIFY_PARAM_set1_host(X509_STORE_CTX_get0_param(check.get()), Tls::kPeerName, 0);
  if (X509_verify_cert(check.get()) == 1) {
    absl::Time expiry = absl::InfiniteFuture();
    const STACK_OF(X509)* links = X509_STORE_CTX_get0_chain(check.get());
    for (int i = 0; i < sk_X509_num(links); ++i) {
      expiry = std::min(expiry, TimeOf(X509_get0_notAfter(sk_X509_value(links, i))));
    }
    return expiry;
  }

  const X509* culprit = X509_STORE_CTX_get_current_cert(check.get());
  const std::string subject = absl::StrCat("the certificate in ", folder.string());
  switch (const int error = X509_STORE_CTX_get_error(check.get())) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return InputError(subject, " expired on ", DateText(TimeOf(X509_get0_notAfter(culprit))),
                        kRemedy);
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return InputError(subject, " is not valid before ",
                        DateText(TimeOf(X509_get0_notBefore(culprit))),
                        "; check this host's clock");
    case X509_V_ERR_HOSTNAME_MISMATCH:
      return InputError(subject, " lacks the DNS name '", Tls::kPeerName, "'", kRemedy);
    case X509_V_ERR_INVALID_PURPOSE:
      return InputError(subject, " is not for both servers and clients", kRemedy);
    default:
      return InputError(subject, " is not from the authority in its ", kAuthority, " (",
                        X509_verify_cert_error_string(error), ")", kRemedy);
  }
}

struct Identity {
  Key key;
  Certificate certificate;
};

using Extensions = std::initializer_list<std::pair<int, const char*>>;

// Without an `issuer`, it signs itself.
absl::StatusOr<Identity> Issue(const std::string& name, Extensions extensions,
                               absl::Duration validity, const Identity* issuer) {
  Identity made{Key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")), Certificate(X509_new())};
  const Identity& signer = issuer == nullptr ? made : *issuer;
  X509* certificate = made.certificate.get();
  const absl::Time now = absl::Now();
  std::array<unsigned char, sizeof(uint64_t)> serial{};
  bool ok =
      made.key && certificate != nullptr && RAND_bytes(serial.data(), serial.size()) == 1 &&
      X509_set_version(certificate, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate),
                              std::bit_cast<uint64_t>(serial) | 1U) == 1 &&
      ASN1_TIME_set(X509_getm_notBefore(certificate), absl::ToTimeT(now - kBackdating)) !=
          nullptr &&
      ASN1_TIME_set(X509_getm_notAfter(certificate), absl::ToTimeT(now + validity)) != nullptr &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get())) == 1 &&
      X509_set_pubkey(certificate, made.key.get()) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, signer.certificate.get(), certificate, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    if (!ok) break;
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value));
    ok = extension && X509_add_ext(certificate, extension.get(), -1) == 1;
  }
  if (ok && X509_sign(certificate, signer.key.get(), EVP_sha256()) > 0) return made;
  return absl::InternalError("OpenSSL could not make a certificate");
}

absl::Status WritePem(const Path& path, Readers readers, absl::FunctionRef<int(BIO*)> print) {
  const Stream stream(BIO_new(BIO_s_mem()));
  if (print(stream.get()) != 1) return absl::InternalError("OpenSSL could not write PEM");
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(stream.get(), &text);
  return WriteFile(path, absl::Cord(std::string_view(text, size)), readers);
}

absl::Status WriteCertificate(const Path& path, const Identity& identity) {
  return WritePem(path, Readers::kAnyone,
                  [&](BIO* out) { return PEM_write_bio_X509(out, identity.certificate.get()); });
}

}  // namespace

absl::StatusOr<Tls> Tls::Load(const Path& folder) {
  Tls tls{folder};
  ASSIGN_OR_RETURN(tls.authority, ReadPem(folder / kAuthority));
  ASSIGN_OR_RETURN(tls.certificate, ReadPem(folder / kCertificate));
  ASSIGN_OR_RETURN(tls.key, ReadPem(folder / kKey));
  ASSIGN_OR_RETURN(const Certificates authorities,
                   ParseCertificates(tls.authority, folder / kAuthority));
  ASSIGN_OR_RETURN(const Certificates chain,
                   ParseCertificates(tls.certificate, folder / kCertificate));
  const Key key(PEM_read_bio_PrivateKey(Reading(tls.key).get(), nullptr, NoPassword, nullptr));
  if (!key) {
    return InputError((folder / kKey).string(), " holds no key in PEM form without a password",
                      kRemedy);
  }
  if (X509_check_private_key(sk_X509_value(chain.get(), 0), key.get()) != 1) {
    return InputError((folder / kKey).string(), " is not the key of ", kCertificate, kRemedy);
  }
  for (const int purpose : {X509_PURPOSE_SSL_SERVER, X509_PURPOSE_SSL_CLIENT}) {
    ASSIGN_OR_RETURN(tls.expiry, Verify(chain, authorities, purpose, folder));
  }
  return tls;
}

absl::Status Tls::Create(const Path& folder, absl::Duration validity) {
  ASSIGN_OR_RETURN(const Identity authority,
                   Issue("tally job authority",
                         {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                          {NID_key_usage, "critical,keyCertSign"},
                          {NID_subject_key_identifier, "hash"}},
                         validity, nullptr));
  // The names for loopback are for other tools than tally.
  const std::string names = absl::StrCat("DNS:", kPeerName, ",DNS:localhost,IP:127.0.0.1,IP:::1");
  ASSIGN_OR_RETURN(const Identity member, Issue(kPeerName,
                                                {{NID_basic_constraints, "critical,CA:FALSE"},
                                                 {NID_key_usage, "critical,digitalSignature"},
                                                 {NID_ext_key_usage, "serverAuth,clientAuth"},
                                                 {NID_subject_alt_name, names.c_str()},
                                                 {NID_authority_key_identifier, "keyid"}},
                                                validity, &authority));
  RETURN_IF_ERROR(MakeFolder(folder));
  RETURN_IF_ERROR(WritePem(folder / kKey, Readers::kOwner, [&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, member.key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  }));
  RETURN_IF_ERROR(WriteCertificate(folder / kCertificate, member));
  return WriteCertificate(folder / kAuthority, authority);
}

bool Tls::AnyIn(const Path& folder) {
  return std::ranges::any_of(std::array{kAuthority, kCertificate, kKey},
                             [&](const char* name) { return Exists(folder / name); });
}

std::string DateText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M UTC", time, absl::UTCTimeZone());
}

}  // namespace tally
