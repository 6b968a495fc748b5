#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/batch.h"
#include "common/floats.h"
#include "common/ids.h"
#include "common/totals.h"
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
  // left += right, one IEEE addition each.
  virtual absl::Status Add(Buffer& left, const Buffer& right) = 0;
  // The buffer must not be written afterwards. The payload may outlive it.
  virtual absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) = 0;
};

struct SliceTask {
  const Batch& batch;
  // These key the slice's random choices.
  Step step;
  int64_t slice;
};

// One lane. A result depends on the arguments alone, never on the lane or on what it ran before.
class Engine {
 public:
  virtual ~Engine() = default;

  // Runs forward and backward, and overwrites every tensor of `gradient` that is not frozen with
  // the slice's contribution, as proto/plan.proto defines it for each role.
  virtual absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                                       Buffer& gradient) = 0;

  // Runs forward in evaluation mode. Unless `outputs` is empty, it gets [example][output].
  virtual absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                          absl::Span<float> outputs) = 0;
};

struct CompileOptions {
  int lanes = 1;
  int threads_per_slice = 1;
  // The batch sizes that Train and Evaluate will see. Each is planned now, once.
  std::set<int64_t> training_sizes;
  std::set<int64_t> evaluation_sizes;
  // The job's fields of these names. A back end ignores what is not about its kind of device.
  bool tf32 = false;
  proto::Job::CpuIsa cpu_isa = proto::Job::NATIVE;

  // The most examples that any plan takes.
  int64_t LargestBatch() const {
    const auto largest = [](const auto& sizes) { return sizes.empty() ? 0 : *sizes.rbegin(); };
    return std::max(largest(training_sizes), largest(evaluation_sizes));
  }
};

struct Program {
  std::unique_ptr<Memory> memory;
  std::vector<std::unique_ptr<Engine>> lanes;
  // For people: the back end, its libraries' versions, and the instruction set or GPU.
  std::string description;
};

// A kind of device. It gets the whole graph, so it may fuse ops and keep layouts of its own.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual absl::StatusOr<Program> Compile(const Graph& graph,
                                          const CompileOptions& options) const = 0;
};

}  // namespace tally
