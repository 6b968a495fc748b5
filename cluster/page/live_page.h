#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/grpc/credentials.h"
#include "cluster/page/http_server.h"
#include "proto/status.pb.h"

namespace tally {

// Serves the latest status: as the page at /, as JSON at /status.json, and for Prometheus at
// /metrics. It never touches the job, so no reader can slow that. Thread-safe.
class LivePage {
 public:
  LivePage(Path folder, Credentials credentials);
  // Gives a browser that is watching the time to fetch the last status.
  ~LivePage();

  // Returns the page's URL. That has a key, if the job is not open to every user of the host. The
  // key allows only reading, and stays the same across restarts.
  absl::StatusOr<std::string> Listen(const Address& address);

  // A status without curves keeps those of the one before.
  void Show(proto::JobStatus status);

 private:
  using Clock = std::chrono::steady_clock;

  struct Guard {
    std::string key;  // If empty, none is needed.
    bool is_loopback;
  };

  bool Admits(const Guard& guard, const HttpServer::Request& request) const;
  HttpServer::Response Answer(const Guard& guard, const HttpServer::Request& request);
  proto::JobStatus Latest(bool is_poll);

  const Path folder_;
  const Credentials credentials_;

  std::mutex mutex_;
  std::condition_variable polled_;
  proto::JobStatus status_;
  Clock::time_point polled_at_;
  bool is_seen_ = false;

  std::vector<std::unique_ptr<HttpServer>> servers_;
};

}  // namespace tally
