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

// The versions of the weights that a worker holds, or is getting, and an average while that is
// evaluated. A model that pauses between bands can be used as soon as its first has come; any other
// is loaded once the version is whole.
class HeldVersions {
 public:
  // Keeps a reference to `workload`.
  HeldVersions(Outbox& out, const Workload& workload,
               std::function<void(const absl::Status&)> on_error)
      : out_(out), workload_(workload), on_error_(std::move(on_error)) {}

  // Each chunk comes once, until its version is dropped. A part that has stopped has some empty
  // one.
  void OnChunk(WeightsId id, ChunkId chunk, Payload data);
  void OnWhole(WeightsId id);

  // Drops all others. Returns those that are not whole yet.
  std::set<WeightsId> Keep(std::set<WeightsId> wanted);
  // Drops all, and forgets which parts have stopped.
  void RollBack();

  bool IsWhole(WeightsId id) const;
  // For how many of a part's passes the weights are loaded, from the first.
  int LoadedPasses(int part, WeightsId id) const;
  // For a slice that starts now; some pass must be loaded. Older versions of a model that pauses
  // give up what lanes have packed of them, so that one packing takes the place of the last.
  std::shared_ptr<const Weights> Use(int part, WeightsId id);
  // Whether these are still the weights that the version's chunks go to.
  bool IsFilling(WeightsId id, const Weights& weights) const;
  const std::set<int>& stopped_parts() const { return stopped_; }
  int64_t live_parts() const { return std::ssize(workload_.parts) - std::ssize(stopped_); }
  bool busy() const { return loading_ > 0; }

 private:
  struct HeldPart {
    std::shared_ptr<const Weights> weights;
    int passes = 0;               // That have their weights.
    std::vector<Payload> chunks;  // That have come and been unpacked, until they are loaded.
    int unpacking = 0;            // Tasks.
    Floats flat;                  // That those write.
    bool stopped = false;
  };
  // Tasks share it, so one that ends after it is dropped does no harm.
  struct Held {
    std::vector<HeldPart> parts;
    bool whole = false;
  };

  // Copies a chunk, counted from its part's first, into a flat vector; and widens it if it is
  // narrow.
  void Unpack(const std::shared_ptr<Held>& held, int part, ChunkId chunk, Payload data);
  void LoadIfComplete(const std::shared_ptr<Held>& held, int part);

  Outbox& out_;
  const Workload& workload_;
  std::function<void(const absl::Status&)> on_error_;
  std::map<WeightsId, std::shared_ptr<Held>> held_;
  std::set<int> stopped_;
  int loading_ = 0;
};

}  // namespace tally
