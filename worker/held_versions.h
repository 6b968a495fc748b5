#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "worker/workload.h"

namespace tally {

// The versions of the weights that a worker holds, or is getting. A model in bands is loaded chunk
// by chunk, as they come; any other once the version is whole.
class HeldVersions {
 public:
  // Keeps a reference to `workload`.
  HeldVersions(Outbox& out, const Workload& workload,
               std::function<void(const absl::Status&)> on_error)
      : out_(out), workload_(workload), on_error_(std::move(on_error)) {}

  // Each chunk comes once, until its version is dropped. A part that has stopped has some empty
  // one.
  void OnChunk(Version version, ChunkId chunk, Payload data);
  void OnWhole(Version version);

  // Drops all others. Returns those that are not whole yet.
  std::set<Version> Keep(std::set<Version> wanted);
  // Drops all, and forgets which parts have stopped.
  void RollBack();

  bool IsWhole(Version version) const;
  // How many of a part's bands are loaded, from the first.
  int LoadedBands(int part, Version version) const;
  // For a slice that starts now; some band must be loaded. Older versions in bands give up what
  // lanes have packed of them, so that one packing takes the place of the last.
  std::shared_ptr<const Weights> Use(int part, Version version);
  // Whether these are still the weights that the version's chunks go to.
  bool IsFilling(Version version, const Weights& weights) const;
  const std::set<int>& stopped_parts() const { return stopped_; }
  int64_t live_parts() const { return std::ssize(workload_.parts) - std::ssize(stopped_); }
  bool busy() const { return loading_ > 0; }

 private:
  struct Loaded {
    std::shared_ptr<const Weights> weights;
    int bands = 0;
  };
  // Tasks share it, so one that ends after it is dropped does no harm.
  struct Held {
    std::vector<Loaded> parts;
    bool whole = false;
    std::vector<Payload> chunks;  // Until they are loaded.
    // In bands:
    Floats flat;
    std::vector<bool> copied;  // By chunk.
  };

  void Copy(const std::shared_ptr<Held>& held, ChunkId chunk, Payload data);
  void Load(const std::shared_ptr<Held>& held, int part, std::vector<Payload> chunks);

  Outbox& out_;
  const Workload& workload_;
  std::function<void(const absl::Status&)> on_error_;
  std::map<Version, std::shared_ptr<Held>> held_;
  std::set<int> stopped_;
  int loading_ = 0;
};

}  // namespace tally
