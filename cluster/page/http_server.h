#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/grpc/tls.h"
#include "cluster/host/address.h"

namespace tally {

// Answers GET, on threads of its own.
class HttpServer {
 public:
  struct Request {
    std::string path;
    std::string key;     // The query's parameter of that name.
    std::string bearer;  // The token of the Authorization header.
    std::string host;    // The Host header.
  };
  struct Response {
    int code;
    std::string type;
    std::string body;
  };
  using Handler = std::function<Response(const Request&)>;

  // Port 0 takes any free port. With `tls`, clients need a certificate too.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Listen(const Address& address, const Tls* tls,
                                                            Handler handler);
  virtual ~HttpServer() = default;
  virtual int port() const = 0;
};

}  // namespace tally
