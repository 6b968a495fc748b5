#include "cluster/grpc/grpc_security.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/types/span.h"
#include "common/base/text.h"
#include "grpc/credentials.h"

namespace tally {
namespace {

constexpr const char* kTokenHeader = "authorization";

std::string TokenField(const std::string& token) { return "Bearer " + token; }

// `state` is the field that the header must have.
void CheckToken(void* state, grpc_auth_context* /*peer*/, const grpc_metadata* headers,
                size_t count, grpc_process_auth_metadata_done_cb conclude, void* call) {
  const char* fault = "this job needs a token";
  for (const grpc_metadata& header : absl::MakeSpan(headers, count)) {
    if (grpc::StringFromCopiedSlice(header.key) != kTokenHeader) continue;
    if (SameSecret(grpc::StringFromCopiedSlice(header.value), *static_cast<std::string*>(state))) {
      return conclude(call, nullptr, 0, nullptr, 0, GRPC_STATUS_OK, nullptr);
    }
    fault = "the token is not this job's";
  }
  conclude(call, nullptr, 0, nullptr, 0, GRPC_STATUS_UNAUTHENTICATED, fault);
}

grpc_server_credentials* Mutual(const Tls& tls) {
  grpc_ssl_pem_key_cert_pair own{tls.key.c_str(), tls.certificate.c_str()};
  return grpc_ssl_server_credentials_create_ex(
      tls.authority.c_str(), &own, 1, GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
      nullptr);
}

// gRPC's C++ classes check headers only under TLS. Its core does so in plain text too.
class CoreCredentials final : public grpc::ServerCredentials {
 public:
  explicit CoreCredentials(grpc_server_credentials* core) : ServerCredentials(core) {}
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> ForListening(const Credentials& credentials) {
  grpc_server_credentials* core =
      credentials.tls ? Mutual(*credentials.tls) : grpc_insecure_server_credentials_create();
  if (!credentials.token.empty()) {
    const auto destroy = [](void* state) { delete static_cast<std::string*>(state); };
    grpc_server_credentials_set_auth_metadata_processor(
        core, {CheckToken, destroy, new std::string(TokenField(credentials.token))});
  }
  return std::make_shared<CoreCredentials>(core);
}

std::shared_ptr<grpc::ChannelCredentials> ForDialling(const Credentials& credentials,
                                                      grpc::ChannelArguments& arguments) {
  if (!credentials.tls) return grpc::InsecureChannelCredentials();
  arguments.SetSslTargetNameOverride(Tls::kPeerName);
  const Tls& tls = *credentials.tls;
  return grpc::SslCredentials({tls.authority, tls.key, tls.certificate});
}

void ShowToken(const Credentials& credentials, grpc::ClientContext& call) {
  if (!credentials.token.empty()) call.AddMetadata(kTokenHeader, TokenField(credentials.token));
}

std::optional<std::string> WhyRefused(const grpc::Status& status, const Credentials& credentials) {
  const std::string& message = status.error_message();
  if (status.error_code() == grpc::StatusCode::UNAUTHENTICATED) {
    return absl::StrCat(Printable(message), "; give the job's folder in place of its address, or ",
                        "--token-file with the file 'token' from that folder");
  }
  if (!credentials.tls || !message.starts_with("failed to connect")) return std::nullopt;
  const Tls& tls = *credentials.tls;
  if (absl::Now() > tls.expiry) {
    return absl::StrCat("the certificate in ", tls.folder.string(), " expired on ",
                        DateText(tls.expiry), "; start all daemons again with a new set");
  }
  if (absl::StrContains(message, "certificate has expired")) {
    return "its certificate has expired; start all daemons again with a new set";
  }
  if (absl::StrContains(message, "certificate verify failed")) {
    return absl::StrCat("its certificate is not from the authority in ", tls.folder.string(),
                        "; give every host a copy of one folder from 'tally certs'");
  }
  if (absl::StrContains(message, "wrong version number")) {
    return "it does not use TLS; give --tls to every process of the job, or to none";
  }
  return std::nullopt;
}

}  // namespace tally
