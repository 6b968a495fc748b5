#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/schedule.h"
#include "data/dataset.h"
#include "model/backend.h"
#include "proto/checkpoint.pb.h"
#include "proto/plan.pb.h"

namespace tally {

// One slice of work.
struct SliceKey {
  enum class Purpose : uint8_t { kEvaluate, kTrain };
  Purpose purpose;
  Step step;  // For evaluation, the version.
  int64_t slice;

  friend auto operator<=>(const SliceKey&, const SliceKey&) = default;
};

// All that a worker needs to compute any slice of a job.
struct Workload {
  Layout layout;
  Schedule schedule;
  Slicing evaluation;
  Dataset data;
  Program program;
  proto::ArithmeticClass arithmetic;
  bool skips_nonfinite;

  absl::Status Load(SliceKey key, Batch& batch) const;
  // Aborted, naming the slice and a tensor, unless all that a slice has given is finite.
  absl::Status Examine(SliceKey key, double loss, const Buffer& gradient) const;
};

// All of a buffer's chunks, in order.
absl::StatusOr<std::vector<Payload>> ReadChunks(Memory& memory, const Buffer& buffer,
                                                const Layout& layout);

struct Capacity {
  int cores = 1;
  int lanes = 0;  // If 0, as many as the cores allow.
};

// Opens the data and compiles the model. Slow.
absl::StatusOr<std::unique_ptr<Workload>> OpenWorkload(const proto::Plan& plan,
                                                       const Backend& backend, Capacity capacity);

}  // namespace tally
