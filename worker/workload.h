#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/numbers/batch.h"
#include "common/numbers/layout.h"
#include "common/protocol/plan.h"
#include "model/backend.h"
#include "proto/checkpoint.pb.h"
#include "proto/link.pb.h"
#include "proto/plan.pb.h"
#include "worker/row_requests.h"

namespace tally {

// One slice of work.
struct SliceKey {
  enum class Purpose : uint8_t { kEvaluate, kTrain };
  Purpose purpose;
  Step step;  // For evaluation, the version.
  int64_t slice;

  friend auto operator<=>(const SliceKey&, const SliceKey&) = default;
};

struct Evaluated {
  Totals totals;
  Payload outputs;  // What metrics of the whole set need of the slice.
};

// What an attached program's hooks get of one version, besides its weights.
struct HookCall {
  proto::RunHooks request;
  std::map<std::pair<bool, int64_t>, Payload> outputs;  // By `ema` and slice.
};

// All that a worker needs to compute any slice of a job.
struct Workload {
  // One of the job's models.
  struct Part {
    Layout layout;  // As it stands alone.
    CompiledModel compiled;
    // Whether a slice whose loss is not finite is only marked so, and does not end the job.
    bool marks_nonfinite;
    // The chunks of each band. A gradient is read and pushed band by band, from the last, so that
    // its first chunks travel while the rest is still being computed or read.
    std::vector<Range> bands;

    // For a task. It takes the number of an engine.
    std::function<absl::StatusOr<Evaluated>(int, const Batch&, const Weights&)> evaluate;

    // Aborted, naming the slice and a tensor, unless all that a slice has given is finite.
    absl::Status Examine(SliceKey key, double loss, const Buffer& gradient) const;
    // A buffer's chunks, in order: all, or those of `range`. Those that are frozen are empty.
    absl::StatusOr<std::vector<Payload>> Read(const Buffer& buffer) const {
      return Read(buffer, {0, layout.num_chunks()});
    }
    // With `lend`, as Memory::Lend gives them.
    absl::StatusOr<std::vector<Payload>> Read(const Buffer& buffer, Range range,
                                              bool lend = false) const;

    // An engine that can pause between bands takes a pass for each, and any other just one.
    bool pauses() const { return compiled.banded != nullptr; }
    int passes() const { return pauses() ? static_cast<int>(bands.size()) : 1; }
    Range BandsFinishedBy(int pass) const {
      return pauses() ? Range{pass, pass + 1} : Range{0, std::ssize(bands)};
    }
    // How many bands lie wholly within so many of the first chunks.
    int BandsWithin(int64_t chunks) const;

    // For `wire: bf16`: chunks of a gradient, as they travel.
    std::vector<Payload> Narrowed(std::vector<Payload> gradient) const;

    FloatPool narrow_chunks{std::min(Layout::kMaxChunk, layout.size()) / 2};
    FloatPool vectors{layout.size()};
  };

  // Adds the next of the plan's parts. A job file's model has so many `outputs` for each example.
  void AddPart(CompiledModel compiled, int64_t outputs = 0);

  Plan plan;
  Slicing evaluation;
  std::vector<Part> parts;
  int lanes = 0;
  bool narrow = false;  // Chunks travel in the forms of `wire: bf16`.
  bool lends = false;   // Chunks do not travel, since the shard is on the same device.
  std::function<absl::Status(SliceKey, Batch&)> load;  // From any thread.
  int loads_ahead = 0;                                 // Slices that each lane needs loaded.
  // If set, the only lane that may run a slice. It may depend on the last `on_lease`.
  std::function<int(SliceKey)> lane_of;
  std::function<void(Range full_step, Range short_step)> on_lease;
  // If set, gets a version's state before any slice is computed on that.
  std::function<void(Version, LoopState)> on_loop_state;
  // For a task; set if the job has hooks. DataLoss if the version has gone meanwhile.
  std::function<absl::StatusOr<proto::Decision>(const HookCall&, const Weights&)> run_hooks;
  // Set if its engines look rows up themselves. It takes up one thread for tasks.
  std::shared_ptr<RowRequests> row_requests;
  bool adds_root = false;  // The last addition is cheaper here than even in a local shard.

  proto::ArithmeticClass arithmetic;
  std::vector<std::string> determinism_warnings;  // See Ready in proto/link.proto.
  // If set, returns the warnings that slices have raised since its last call.
  std::function<std::vector<std::string>()> take_warnings;

  // How many slices are loaded ahead of the lanes.
  int LoadDepth() const { return lanes * std::max(4, 2 * loads_ahead); }
  // Whether a slice can begin on a version that is still coming.
  bool starts_early() const { return parts[0].pauses(); }
  // The version that a slice is computed on.
  Version BasisOf(SliceKey key) const {
    return key.purpose == SliceKey::Purpose::kTrain
               ? std::max(key.step - plan.job().staleness(), Version(0))
               : key.step;
  }
};

// Whether any other worker would fail on the same slice: it has a wrong example, it diverges, or it
// makes an attached program fail. Any other error is this host's.
inline bool IsFaultOfTheJob(const absl::Status& error) {
  return absl::IsInvalidArgument(error) || absl::IsAborted(error);
}

// One that has the plan's layout and slices, and nothing yet to compute them with.
absl::StatusOr<std::unique_ptr<Workload>> EmptyWorkload(const proto::Plan& plan);

struct Capacity {
  int cores = 1;
  int lanes = 0;  // If 0, as many as the cores allow.

  int LanesFor(const proto::Job& job) const {
    return lanes > 0 ? lanes : std::max(1, cores / job.batch().threads_per_slice());
  }
};

enum class ShardPlace : uint8_t { kRemote, kThisProcess, kThisDevice };

// Opens a job file's data and compiles its models. Slow. For remote shards, a lone model pauses
// between bands, if its back end can. A sweep's models overlap each other's transfers as it is.
absl::StatusOr<std::unique_ptr<Workload>> OpenWorkload(const proto::Plan& plan,
                                                       const Backend& backend, Capacity capacity,
                                                       ShardPlace shards);

}  // namespace tally
