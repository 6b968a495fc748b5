#include "cluster/page/http_server.h"

#include <netinet/tcp.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/strip.h"
#include "cluster/grpc/connection_limits.h"

#define CPPHTTPLIB_LISTEN_BACKLOG 4096
#define CPPHTTPLIB_OPENSSL_SUPPORT
#include "httplib.h"

namespace tally {
namespace {

// While it is full, further connections wait in the kernel, where they cost no descriptor.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    std::unique_lock lock(mutex_);
    ++running_;
    std::thread([this, serve = std::move(serve)] {
      serve();
      const std::scoped_lock ending(mutex_);
      --running_;
      ended_.notify_one();
    }).detach();
    ended_.wait(lock, [&] { return running_ < most_; });
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return running_ == 0; });
  }

 private:
  const int most_ = ConnectionsForSidePort();
  std::mutex mutex_;
  std::condition_variable ended_;
  int running_ = 0;
};

std::unique_ptr<httplib::Server> NewServer(const Tls* tls) {
  if (tls == nullptr) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>(httplib::SSLServer::PemMemory{
      tls->certificate.data(), tls->certificate.size(), tls->key.data(), tls->key.size(),
      tls->authority.data(), tls->authority.size(), nullptr});
}

class Server final : public HttpServer {
 public:
  Server(const Tls* tls, Handler handler) : server_(NewServer(tls)) {
    server_->new_task_queue = [] { return new ThreadPerConnection; };
    // The library's own choice would let a second server share the port without a word.
    server_->set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
      // The kernel keeps back for so long a connection that says nothing.
      const int seconds = kSilenceMs / 1000;
      setsockopt(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
    });
    // An idle connection holds a thread, and the end of the process waits for that.
    server_->set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_payload_max_length(0);
    server_->set_read_timeout(std::chrono::milliseconds(kSilenceMs));
    server_->set_default_headers({{"Cache-Control", "no-store"},
                                  {"Referrer-Policy", "no-referrer"},
                                  {"X-Content-Type-Options", "nosniff"}});
    server_->set_pre_routing_handler([handler = std::move(handler)](const httplib::Request& request,
                                                                    httplib::Response& response) {
      Response answer{httplib::MethodNotAllowed_405, "text/plain", "this page is read-only\n"};
      if (request.method == "GET" || request.method == "HEAD") {
        const std::string authorization = request.get_header_value("Authorization");
        answer = handler({request.path, request.get_param_value("key"),
                          std::string(absl::StripPrefix(authorization, "Bearer ")),
                          request.get_header_value("Host")});
      }
      response.status = answer.code;
      response.set_content(std::move(answer.body), answer.type);
      return httplib::Server::HandlerResponse::Handled;
    });
  }

  ~Server() override { server_->stop(); }

  bool Start(const Address& address) {
    port_ = address.port == 0 ? server_->bind_to_any_port(address.host) : address.port;
    if (port_ < 0 || (address.port != 0 && !server_->bind_to_port(address.host, port_)))
      return false;
    thread_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
    return true;
  }

  int port() const override { return port_; }

 private:
  const std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Listen(const Address& address,
                                                               const Tls* tls, Handler handler) {
  auto server = std::make_unique<Server>(tls, std::move(handler));
  if (server->Start(address)) return server;
  return CannotListen(address);
}

}  // namespace tally
