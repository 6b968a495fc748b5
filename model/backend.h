#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/ids.h"
#include "common/numbers/batch.h"
#include "common/numbers/floats.h"
#include "common/numbers/totals.h"
#include "model/graph.h"

// The seam between the worker and whatever computes. The worker sees only handles, so it does not
// matter to it where the numbers lie. Every call may block, and is made from a task.
namespace tally {

// One version of the weights, in the form that the engines want. Lanes share it.
class Weights {
 public:
  virtual ~Weights() = default;
};

// A flat vector of gradients, at the layout's offsets.
class Buffer {
 public:
  virtual ~Buffer() = default;
};

// Thread-safe. Handles give their memory back when dropped.
class Memory {
 public:
  virtual ~Memory() = default;

  // A buffer for `lane` to write.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Acquire(int lane) = 0;
  // Takes all chunks of one version, in order.
  virtual absl::StatusOr<std::unique_ptr<Weights>> Load(std::vector<Payload> chunks) = 0;
  // left += right, one IEEE addition each; or as RoundedAdd does it, if the model rounds sums.
  virtual absl::Status Add(Buffer& left, const Buffer& right) = 0;
  // This chunk and all after it must be finished, and not be written again. The payload may
  // outlive the buffer.
  virtual absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) = 0;

  // Read, for a shard on the same device (see server/shard/shard_memory.h). The payload points to
  // the chunk where it lies, and the host may be unable to read it. Load takes that shard's chunks.
  virtual absl::StatusOr<Payload> Lend(const Buffer& buffer, ChunkId chunk) {
    return Read(buffer, chunk);
  }
  // Copies a batch to where the engines read it, so that a slice need not wait for that.
  virtual absl::Status Stage(Batch& /*batch*/) { return absl::OkStatus(); }
};

// For a model that is cut into bands, each a run of whole layers; see model/passes/bands.h. A slice
// can then begin on the first band's weights, and part with the last band's gradient long before it
// ends.
class BandedMemory : public Memory {
 public:
  // Their ranges of the flat vector, in order.
  virtual absl::Span<const Range> bands() const = 0;
  // Weights that lie in `flat`. A band need not be there until a pass goes forward through it.
  virtual std::unique_ptr<Weights> View(Floats flat) = 0;
  // Add, for one band. Neither side has been read there.
  virtual void AddBand(Buffer& left, const Buffer& right, int band) = 0;
};

// A stretch of a slice's work: forward through some bands, and then backward through some. An
// engine's passes follow on from each other, with the same task otherwise, or begin a new slice.
struct PartialPass {
  Range forward;
  Range backward;
};

struct SliceTask {
  const Batch& batch;
  // These key the slice's random choices.
  Step step;
  int64_t slice;
  // Only if the model folds. The slice's finished gradient is added to the first of these, that
  // sum to the second, and so on, as Memory::Add would. The last one gets the result, and the
  // slice's own buffer is then only scratch. None of them has been read.
  absl::Span<Buffer* const> onto;
  // Only if the model has bands. Totals, and `onto`, count once forward is over.
  std::optional<PartialPass> partial;
  // Only if the graph ends in an `objective`. It gets what that one reads.
  absl::Span<float> outputs;
  // Unless it is empty, it gets the gradient of the batch's `rows`.
  absl::Span<float> row_gradient;
  // For an attached program, which looks its rows up itself: unless it is null, it gets theirs.
  RowSet* table_gradient = nullptr;
};

// One lane. A result depends on the arguments alone, never on the lane or on what it ran before.
class Engine {
 public:
  virtual ~Engine() = default;

  // Runs forward and backward, and overwrites every tensor of `gradient` that is not frozen with
  // the slice's contribution, as proto/plan.proto defines it for each role.
  virtual absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                                       Buffer& gradient) = 0;

  // Runs forward in evaluation mode. Unless `outputs` is empty, it gets [example][output]; see
  // Graph::kept_outputs.
  virtual absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                          absl::Span<float> outputs) = 0;
};

// Host memory that the models of a sweep share, or the graphs of a captured model. A lane runs one
// at a time, so their activations can lie in the same place.
class Workspace {
 public:
  // At least `size` floats. Each model asks once for each of a lane's buffers.
  Floats Get(int lane, size_t buffer, int64_t size) {
    auto& [floats, held] = buffers_[{lane, buffer}];
    if (held < size) floats = AllocateFloats(held = size);
    return floats;
  }

  // For the graphs of one `part`, which have one layout.
  FloatPool Pool(int part, std::string_view purpose, int64_t size) {
    return pools_.try_emplace({part, std::string(purpose), size}, size).first->second;
  }

 private:
  std::map<std::pair<int, size_t>, std::pair<Floats, int64_t>> buffers_;
  std::map<std::tuple<int, std::string, int64_t>, FloatPool> pools_;
};

struct CompileOptions {
  int lanes = 1;
  // The batch sizes that Train and Evaluate will see. Each is planned now, once.
  std::set<int64_t> training_sizes;
  std::set<int64_t> evaluation_sizes;
  // The job's fields of these names. A back end ignores what is not about its kind of device.
  bool tf32 = false;
  proto::Precision precision = proto::FP32;
  proto::Job::CpuIsa cpu_isa = proto::Job::NATIVE;
  proto::Job::ConvAlgorithm conv_algorithm = proto::Job::AUTO;
  bool recompute = false;
  bool rounds_sums = false;  // For `wire: bf16`.
  // If above 0, asks for bands of at least so many floats.
  int64_t least_band = 0;
  // For a back end's account of its memory: how many batches are staged, and how many flat vectors
  // of weights, gradients and optimizer state are held, at the most.
  int staged_batches = 0;
  int flat_vectors = 0;

  // Which of a sweep's models this is. They all get the same `lanes` and `workspace`.
  int part = 0;
  int parts = 1;
  std::shared_ptr<Workspace> workspace = std::make_shared<Workspace>();

  // The most examples that any plan takes.
  int64_t LargestBatch() const {
    const auto largest = [](const auto& sizes) { return sizes.empty() ? 0 : *sizes.rbegin(); };
    return std::max(largest(training_sizes), largest(evaluation_sizes));
  }
};

// What a back end makes of a graph.
struct CompiledModel {
  std::unique_ptr<Memory> memory;
  std::vector<std::unique_ptr<Engine>> engines;
  // For people: the back end, its libraries' versions, and the instruction set or GPU.
  std::string description;
  int arithmetic_version = 0;  // See ArithmeticClass in proto/checkpoint.proto.
  std::vector<std::string> warnings;
  // Which of the worker's lanes each engine takes up. Empty if there is an engine for every lane.
  std::vector<int> engine_lanes;
  // Whether its engines take `SliceTask::onto`, which spares each sum a pass over memory.
  bool folds = false;
  BandedMemory* banded = nullptr;  // `memory`, if there is more than one band.
};

// A kind of device. It gets the whole graph, so it may fuse ops and keep layouts of its own.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual absl::StatusOr<CompiledModel> Compile(const Graph& graph,
                                                const CompileOptions& options) const = 0;
  // Whether its models compute apart from the host, and have use for Memory::Stage.
  virtual bool is_accelerator() const { return false; }
};

}  // namespace tally
