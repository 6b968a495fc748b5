#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "job/job_file.h"

namespace tally {

// A whole, valid job file. Its data is x.npy and y.npy in the test's folder.
inline constexpr std::string_view kSampleJob = R"(seed: 1
model:
  input: [4]
  layers:
    - linear: {features: 8}
    - relu
    - linear: {features: 3}
loss: cross_entropy
data:
  train: {inputs: x.npy, targets: y.npy}
batch: {global: 16, slice: 4}
optimizer: {kind: adam}
epochs: 1
)";

// The sample job, changed as --set would change it.
proto::Job SampleJob(const std::vector<std::string>& assignments = {});

// The same with another model.
proto::Job JobWithModel(std::string_view input, std::string_view layers,
                        std::vector<std::string> assignments = {});

}  // namespace tally
