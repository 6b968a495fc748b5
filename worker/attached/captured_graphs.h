#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/backend.h"
#include "proto/lane.pb.h"
#include "worker/attached/shared_memory.h"

namespace tally::attached {

// The graphs that a worker's lanes have captured, and tally's engines for them. It answers the
// requests of docs/lanes.md. Thread-safe, but each lane makes one request at a time.
class CapturedGraphs {
 public:
  using MakeBackend = std::function<absl::StatusOr<std::unique_ptr<Backend>>()>;

  // A program that captures nothing never needs a back end.
  CapturedGraphs(std::shared_ptr<SharedFile> file, MakeBackend make_backend)
      : file_(std::move(file)), make_backend_(std::move(make_backend)) {}

  // Before a lane's first request. Lanes count from 0.
  void AddLane();
  // What goes wrong is in the reply.
  proto::Reply Answer(int lane, const proto::Request& request);

 private:
  struct Entry {
    std::string note;
    std::shared_ptr<const Graph> graph;  // May be null.
    CompileOptions options;
    int stored_tensors = 0;
    int64_t last_use = 0;
    std::shared_ptr<const CompiledModel> compiled;  // Null until it is needed.
  };
  // One version of the weights, as one graph's engines want it.
  struct Loaded {
    std::shared_ptr<const CompiledModel> compiled;
    int64_t stamp;
    std::unique_ptr<Weights> weights;
  };
  struct Lane {
    std::shared_ptr<const Loaded> loaded;  // For its latest slice.
    Batch batch;
  };
  struct Reservation {
    SharedFile::Region region;
    int64_t floats = 0;
  };

  absl::StatusOr<proto::Reply> Reserve(int lane, const proto::Request::Reserve& request);
  proto::Reply Recall(const std::string& key);
  absl::StatusOr<proto::Reply> Define(const proto::Request::Define& request);
  absl::StatusOr<proto::Reply> Compute(int number, const proto::Request::Compute& request);

  // These are called under the lock.
  absl::Status Compile(Entry& entry);
  absl::Status Load(Lane& lane, const Entry& entry, const proto::Request::Compute& request);
  // Of the entries for which `counts` holds: the one that was used longest ago, if there are more
  // than `most`; or the end.
  std::map<std::string, Entry>::iterator Stalest(size_t most, bool (*counts)(const Entry&));

  const std::shared_ptr<SharedFile> file_;
  const MakeBackend make_backend_;
  const std::shared_ptr<Workspace> workspace_ = std::make_shared<Workspace>();

  std::mutex mutex_;
  std::unique_ptr<Backend> backend_;
  std::map<std::string, Entry> entries_;
  int64_t uses_ = 0;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::map<std::pair<int, std::string>, Reservation>
      reservations_;  // By lane and purpose; or by -1 and name.
};

}  // namespace tally::attached
