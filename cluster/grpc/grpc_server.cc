#include "cluster/grpc/grpc_server.h"

#include <atomic>
#include <charconv>
#include <chrono>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cluster/grpc/connection_limits.h"
#include "cluster/grpc/grpc_link.h"
#include "cluster/grpc/grpc_security.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/health_check_service_interface.h"
#include "proto/service.grpc.pb.h"

namespace tally {
namespace {

using BidiReactor = grpc::ServerBidiReactor<proto::Frame, proto::Frame>;
using WriteReactor = grpc::ServerWriteReactor<proto::Frame>;

// Each call owns itself until gRPC is done with it. The runner may hold it longer.

class LinkCall final : public FrameStream<BidiReactor> {
 public:
  static LinkCall* Open(Runner& runner) {
    const auto call = std::make_shared<LinkCall>();
    call->self_ = call;
    call->StartSendInitialMetadata();  // Tells the peer that the link is up.
    call->ReadInto(runner.Accept(call));
    return call.get();
  }

 private:
  void EndWrites() override { Finish(grpc::Status::OK); }
  void OnDone() override {
    const auto last_reference = std::move(self_);
    port().Down("the connection ended");
  }

  std::shared_ptr<LinkCall> self_;
};

class ExportCall final : public FrameWriter<WriteReactor> {
 public:
  static ExportCall* Open(Runner& runner, const proto::ExportRequest& asked) {
    const auto call = std::make_shared<ExportCall>();
    call->self_ = call;
    call->port_ = runner.Accept(call);
    Message request;
    *request.header.mutable_export_request() = asked;
    call->port_.Deliver(std::move(request));
    return call.get();
  }

 private:
  void EndWrites() override { Finish(grpc::Status::OK); }
  void OnCancel() override { Close(); }
  void OnDone() override {
    const auto last_reference = std::move(self_);
    port_.Down("the call ended");
  }

  Port port_;
  std::shared_ptr<ExportCall> self_;
};

class StatusCall final : public Connection {
 public:
  StatusCall(grpc::ServerUnaryReactor& reactor, proto::JobStatus& reply)
      : reactor_(reactor), reply_(reply) {}

  void Send(Message message) override {
    if (!message.header.has_end()) return Finish(&message.header.status());
    if (!finished_.exchange(true))
      reactor_.Finish({grpc::StatusCode::ABORTED, message.header.end().message()});
  }
  void Close() override { Finish(nullptr); }

 private:
  void Finish(const proto::JobStatus* status) {
    if (finished_.exchange(true)) return;
    if (status == nullptr) {
      return reactor_.Finish({grpc::StatusCode::UNAVAILABLE, "the server is stopping"});
    }
    reply_ = *status;
    reactor_.Finish(grpc::Status::OK);
  }

  grpc::ServerUnaryReactor& reactor_;
  proto::JobStatus& reply_;
  std::atomic<bool> finished_ = false;
};

template <typename Reactor>
class RefusedCall final : public Reactor {
 public:
  explicit RefusedCall(const grpc::Status& status) { this->Finish(status); }
  void OnDone() override { delete this; }
};

class Router {
 public:
  using Route = Runner* GrpcServer::Routes::*;

  void Set(GrpcServer::Routes routes) {
    const std::scoped_lock lock(mutex_);
    routes_ = std::move(routes);
  }

  // Has `open` start the call on the route's runner, or refuses it.
  template <typename Reactor, typename Open>
  Reactor* Dispatch(Route route, const Open& open, int shard = 0) {
    std::unique_lock lock(mutex_);
    std::optional<GrpcServer::Routes> routes = routes_;
    lock.unlock();
    if (!routes) {
      return new RefusedCall<Reactor>({grpc::StatusCode::UNAVAILABLE, "the server is starting"});
    }
    if (routes->shards) routes->shard = (*routes->shards)[shard];
    if (Runner* runner = (*routes).*route) {
      if (!runner->IsSwamped()) return open(*runner);
      return new RefusedCall<Reactor>({grpc::StatusCode::UNAVAILABLE, "the server is too busy"});
    }
    if (routes->shards) {
      return new RefusedCall<Reactor>(
          {grpc::StatusCode::UNAVAILABLE, absl::StrCat("this node does not hold shard ", shard)});
    }
    return new RefusedCall<Reactor>(
        {grpc::StatusCode::FAILED_PRECONDITION,
         routes->clients == nullptr
             ? "this is not server 0; use the first address of --cluster"
             : "this job runs in one process, which nobody can join; start it with --servers"});
  }

 private:
  std::mutex mutex_;
  std::optional<GrpcServer::Routes> routes_;
};

class TallyService final : public proto::Tally::CallbackService {
 public:
  explicit TallyService(Router& router) : router_(router) {}

  grpc::ServerUnaryReactor* Status(grpc::CallbackServerContext* context,
                                   const proto::StatusRequest* asked,
                                   proto::JobStatus* reply) override {
    Message request;
    *request.header.mutable_status_request() = *asked;
    return Ask(*context, std::move(request), *reply);
  }

  grpc::ServerUnaryReactor* Stop(grpc::CallbackServerContext* context,
                                 const proto::StopRequest* asked,
                                 proto::JobStatus* reply) override {
    Message request;
    *request.header.mutable_stop_request() = *asked;
    return Ask(*context, std::move(request), *reply);
  }

  WriteReactor* Export(grpc::CallbackServerContext* /*context*/,
                       const proto::ExportRequest* request) override {
    return router_.Dispatch<WriteReactor>(&GrpcServer::Routes::clients, [&](Runner& runner) {
      return ExportCall::Open(runner, *request);
    });
  }

 private:
  grpc::ServerUnaryReactor* Ask(grpc::CallbackServerContext& context, Message request,
                                proto::JobStatus& reply) {
    return router_.Dispatch<grpc::ServerUnaryReactor>(
        &GrpcServer::Routes::clients, [&](Runner& runner) {
          grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
          runner.Accept(std::make_shared<StatusCall>(*reactor, reply)).Deliver(std::move(request));
          return reactor;
        });
  }
  Router& router_;
};

class ClusterService final : public proto::Cluster::CallbackService {
 public:
  explicit ClusterService(Router& router) : router_(router) {}

  BidiReactor* LinkToCoordinator(grpc::CallbackServerContext* /*context*/) override {
    return router_.Dispatch<BidiReactor>(&GrpcServer::Routes::coordinator, LinkCall::Open);
  }
  BidiReactor* LinkToShard(grpc::CallbackServerContext* context) override {
    const auto& metadata = context->client_metadata();
    int shard = 0;
    if (const auto named = metadata.find(kShardKey); named != metadata.end())
      std::from_chars(named->second.begin(), named->second.end(), shard);
    return router_.Dispatch<BidiReactor>(&GrpcServer::Routes::shard, LinkCall::Open, shard);
  }

 private:
  Router& router_;
};

void Bind(grpc::ServerBuilder& builder, const Address& address, const Credentials& credentials,
          int most_connections, int* port) {
  builder.AddListeningPort(address.text(), ForListening(credentials), port);
  // Otherwise a second server would share the port without a word.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, most_connections);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kSilenceMs);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kSilenceMs);
}

// Before the first builder.
void EnableStandardServices() {
  static std::once_flag once;
  std::call_once(once, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
}

class WithoutReflection final : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

class HealthServer final : public HealthPort {
 public:
  explicit HealthServer(const Address& address) {
    EnableStandardServices();
    grpc::ServerBuilder builder;
    Bind(builder, address, {}, ConnectionsForSidePort(), nullptr);
    builder.SetOption(std::make_unique<WithoutReflection>());
    // gRPC starts no server that lacks a service of the program's. This one refuses every call.
    builder.RegisterCallbackGenericService(&nothing_);
    server_ = builder.BuildAndStart();
  }

  ~HealthServer() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
  }

  bool listening() const { return server_ != nullptr; }

 private:
  grpc::CallbackGenericService nothing_;
  std::unique_ptr<grpc::Server> server_;
};

class Server final : public GrpcServer {
 public:
  Server(const Address& address, const Credentials& credentials) {
    EnableStandardServices();
    grpc::ServerBuilder builder;
    Bind(builder, address, credentials, ConnectionsForJobPort(), &port_);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.RegisterService(&tally_).RegisterService(&cluster_);
    server_ = builder.BuildAndStart();
  }

  ~Server() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(2));
  }

  bool listening() const { return server_ != nullptr; }
  int port() const override { return port_; }
  void Serve(Routes routes) override { router_.Set(std::move(routes)); }

 private:
  Router router_;
  TallyService tally_{router_};
  ClusterService cluster_{router_};
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Listen(const Address& address,
                                                               const Credentials& credentials) {
  auto server = std::make_unique<Server>(address, credentials);
  if (server->listening()) return server;
  return CannotListen(address);
}

absl::StatusOr<std::unique_ptr<HealthPort>> HealthPort::Listen(const Address& address) {
  auto server = std::make_unique<HealthServer>(address);
  if (server->listening()) return server;
  return CannotListen(address);
}

}  // namespace tally
