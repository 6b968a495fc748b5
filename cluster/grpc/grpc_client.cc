#include "cluster/grpc/grpc_client.h"

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "cluster/grpc/connection_limits.h"
#include "cluster/grpc/grpc_link.h"
#include "cluster/grpc/grpc_security.h"
#include "common/base/errors.h"
#include "proto/service.grpc.pb.h"

namespace tally {
namespace {

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const Credentials& credentials,
                                           grpc::ChannelArguments arguments = {}) {
  // A site's http_proxy is not meant for traffic within the cluster.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Each channel has a connection of its own. So every attempt looks the name up anew, none is made
  // over a connection that has died unnoticed, and a ping does not wait behind gradients.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  const auto security = ForDialling(credentials, arguments);
  return grpc::CreateCustomChannel("dns:///" + address, security, arguments);
}

std::shared_ptr<grpc::Channel> OpenChannelForLink(const std::string& address,
                                                  const Credentials& credentials) {
  grpc::ChannelArguments arguments;
  // Despite its name, this is how long an attempt may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
  return OpenChannel(address, credentials, arguments);
}

// A server that refuses a handshake just hangs up, and so does one that dies.
bool HasHungUp(const grpc::Status& status) {
  const std::string& message = status.error_message();
  return message.starts_with("failed to connect") &&
         (message.ends_with("Socket closed") || absl::StrContains(message, "reset by peer"));
}

// gRPC's own wording buries the cause under the history of its attempts.
std::string Cause(const grpc::Status& status, const Credentials& credentials) {
  if (status.ok()) return "it closed the link";
  const std::string& message = status.error_message();
  if (absl::StrContains(message, "errors resolving")) return "its name does not resolve";
  if (!message.starts_with("failed to connect")) return Printable(message);
  if (!HasHungUp(status))
    return Printable(absl::StripLeadingAsciiWhitespace(message.substr(message.rfind(':') + 1)));
  return credentials.tls ? "it hung up; it may have no --tls, or not trust this certificate"
                         : "it hung up; if it uses TLS, add --tls DIR";
}

// Tells the machine that dialling again will not help.
void Refuse(const Port& port, const std::string& reason) {
  Message refusal;
  refusal.header.mutable_end()->set_code(grpc::StatusCode::INVALID_ARGUMENT);
  refusal.header.mutable_end()->set_message(reason);
  port.Deliver(std::move(refusal));
}

class LinkCall final : public FrameStream<grpc::ClientBidiReactor<proto::Frame, proto::Frame>> {
 public:
  // Keeps a reference to `credentials`.
  LinkCall(std::string address, const Credentials& credentials,
           std::function<void(LinkCall*)> on_done)
      : address_(std::move(address)), credentials_(credentials), on_done_(std::move(on_done)) {
    ShowToken(credentials, context_);
  }

  void Open(proto::Cluster::Stub& stub, const Peer& peer, Port port) {
    if (peer.role == Peer::Role::kCoordinator) {
      stub.async()->LinkToCoordinator(&context_, this);
    } else {
      context_.AddMetadata(kShardKey, absl::StrCat(peer.shard));
      stub.async()->LinkToShard(&context_, this);
    }
    AddHold();  // Writes start outside the reactions, until EndWrites.
    ReadInto(port);
    StartCall();
  }

  void Cancel() { context_.TryCancel(); }

 private:
  void OnReadInitialMetadataDone(bool ok) override {
    if (ok) port().Up();
  }
  void EndWrites() override {
    StartWritesDone();
    RemoveHold();
  }
  void OnDone(const grpc::Status& status) override {
    if (status.error_code() == grpc::StatusCode::FAILED_PRECONDITION) {
      Refuse(port(), status.error_message());  // The address is that of the wrong process.
    } else if (const std::optional<std::string> why = WhyRefused(status, credentials_)) {
      Refuse(port(), absl::StrCat("cannot join ", address_, ": ", *why));
    }
    port().Down(Cause(status, credentials_));
    std::exchange(on_done_, nullptr)(this);
  }

  const std::string address_;
  const Credentials& credentials_;
  grpc::ClientContext context_;
  std::function<void(LinkCall*)> on_done_;
};

class Dialer final : public GrpcDialer {
 public:
  explicit Dialer(Credentials credentials) : credentials_(std::move(credentials)) {}

  ~Dialer() override {
    std::unique_lock lock(mutex_);
    const auto all_done = [&] { return calls_.empty(); };
    if (ended_.wait_for(lock, std::chrono::seconds(1), all_done)) return;
    const auto open = calls_;
    lock.unlock();
    for (const auto& [call, unused] : open) call->Cancel();
    lock.lock();
    ended_.wait(lock, all_done);
  }

  std::shared_ptr<Connection> Dial(const Peer& peer, Port port) override {
    // The address may be a peer's word.
    const absl::StatusOr<Address> address = Address::Parse(peer.address);
    if (const absl::Status allowed =
            address.ok() ? credentials_.CheckExposure(*address) : address.status();
        !allowed.ok()) {
      Refuse(port, Printable(allowed.message()));
      port.Down("refused");
      return std::make_shared<NoConnection>();
    }
    const std::shared_ptr<grpc::Channel> channel = OpenChannelForLink(peer.address, credentials_);
    const auto call =
        std::make_shared<LinkCall>(peer.address, credentials_, [this](LinkCall* done) {
          const std::scoped_lock lock(mutex_);
          spent_.push_back(std::move(calls_.extract(done).mapped().channel));
          ended_.notify_all();
        });
    std::unique_lock lock(mutex_);
    calls_[call.get()] = {call, channel};
    const auto spent = std::exchange(spent_, {});
    lock.unlock();
    call->Open(*proto::Cluster::NewStub(channel), peer, port);
    return call;
  }

 private:
  struct OpenCall {
    std::shared_ptr<LinkCall> call;
    std::shared_ptr<grpc::Channel> channel;
  };

  const Credentials credentials_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::map<LinkCall*, OpenCall> calls_;
  // A channel must not end within its own call's reaction.
  std::vector<std::shared_ptr<grpc::Channel>> spent_;
};

absl::Status Refusal(const proto::End& end) {
  return end.code() == grpc::StatusCode::INVALID_ARGUMENT ? InputError(end.message())
                                                          : absl::AbortedError(end.message());
}

absl::Status CallError(const Remote& remote, const grpc::Status& status) {
  if (const std::optional<std::string> why = WhyRefused(status, remote.credentials)) {
    return InputError("cannot ask ", remote.address, ": ", *why);
  }
  if (status.error_code() == grpc::StatusCode::ABORTED)
    return absl::AbortedError(status.error_message());
  const std::string error =
      absl::StrCat("no answer from ", remote.address, ": ", Cause(status, remote.credentials));
  if (status.error_code() == grpc::StatusCode::FAILED_PRECONDITION) return InputError(error);
  if (HasHungUp(status)) return absl::UnavailableError(error);
  return absl::UnavailableError(absl::StrCat(
      error, "; check that this is server 0 of a running job, or give the job's folder"));
}

// Has `call` make its call with a stub and a context. A server whose port strangers have filled
// hangs up before that begins, so it is tried again until the server must have dropped them.
template <typename Call>
absl::Status Ask(const Remote& remote, const Call& call) {
  const bool is_member = remote.credentials.tls || !remote.credentials.token.empty();
  const absl::Time deadline = absl::Now() + absl::Milliseconds(kSilenceMs) + absl::Seconds(1);
  for (;; absl::SleepFor(absl::Milliseconds(200))) {
    const bool is_last = !is_member || absl::Now() > deadline;
    grpc::ClientContext context;
    ShowToken(remote.credentials, context);
    const grpc::Status status =
        call(*proto::Tally::NewStub(OpenChannel(remote.address, remote.credentials)), context);
    if (status.ok()) return absl::OkStatus();
    if (is_last || !HasHungUp(status)) return CallError(remote, status);
  }
}

}  // namespace

std::unique_ptr<GrpcDialer> GrpcDialer::Create(Credentials credentials) {
  return std::make_unique<Dialer>(std::move(credentials));
}

absl::StatusOr<proto::JobStatus> Remote::Status(bool with_curves) const {
  proto::StatusRequest request;
  request.set_curves(with_curves);
  proto::JobStatus reply;
  RETURN_IF_ERROR(Ask(*this, [&](proto::Tally::Stub& stub, grpc::ClientContext& context) {
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
    return stub.Status(&context, request, &reply);
  }));
  return reply;
}

absl::StatusOr<proto::JobStatus> Remote::Stop(bool force) const {
  proto::StopRequest request;
  request.set_force(force);
  proto::JobStatus reply;
  // No deadline, since a checkpoint may be of any size.
  RETURN_IF_ERROR(Ask(*this, [&](proto::Tally::Stub& stub, grpc::ClientContext& context) {
    return stub.Stop(&context, request, &reply);
  }));
  return reply;
}

absl::StatusOr<Version> Remote::Export(const std::string& variant, const PendingFile& file) const {
  proto::ExportRequest request;
  request.set_variant(variant);
  proto::ExportPiece piece;
  int64_t received = 0;
  absl::Status failure;
  // The call has no deadline, since a model may be of any size. Keepalive ends it if the server
  // dies, and the server's --patience if a shard does.
  const absl::Status asked =
      Ask(*this, [&](proto::Tally::Stub& stub, grpc::ClientContext& context) {
        const auto stream = stub.Export(&context, request);
        proto::Frame frame;
        while (failure.ok() && stream->Read(&frame)) {
          failure =
              frame.header().has_end() ? Refusal(frame.header().end()) : file.Write(frame.data());
          piece = frame.header().export_piece();
          received += static_cast<int64_t>(frame.data().size());
        }
        if (!failure.ok()) context.TryCancel();
        return stream->Finish();
      });
  RETURN_IF_ERROR(failure);
  RETURN_IF_ERROR(asked);
  if (received == 0 || received != piece.file_bytes()) {
    return absl::UnavailableError(
        "the server stopped during the export; export from the job's folder");
  }
  return Version(piece.version());
}

}  // namespace tally
