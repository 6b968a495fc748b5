// Measures how fast threads load a job's training slices, with its augmentation, and copy each
// once, as they do for a GPU.
//
//   loading THREADS JOB [KEY=VALUE]...    prints examples per second

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "data/dataset.h"
#include "job/job_file.h"
#include "model/builder.h"

namespace tally {
namespace {

constexpr absl::Duration kLength = absl::Seconds(1);

absl::Status Measure(int threads, const char* path, const std::vector<std::string>& assignments) {
  ASSIGN_OR_RETURN(const JobFile file, JobFile::Load(path, assignments));
  ASSIGN_OR_RETURN(const Graph graph, BuildGraph(file.job()));
  ASSIGN_OR_RETURN(const Dataset data, Dataset::Open(file.job(), graph.outputs()));
  const int64_t slice = std::min(file.job().batch().slice(), data.train_size());

  std::atomic<int64_t> epochs = 0;
  const auto load = [&]() -> absl::StatusOr<double> {
    Batch batch;
    std::vector<float> staged;
    absl::Time start =
        absl::InfiniteFuture();  // The first slice, which takes the memory, is left out.
    for (int64_t examples = 0;; examples += slice) {
      RETURN_IF_ERROR(data.LoadTraining(epochs++, {0, slice}, batch));
      staged = batch.inputs;
      start = std::min(start, absl::Now());
      if (const absl::Duration time = absl::Now() - start; time > kLength) {
        return static_cast<double>(examples) / absl::ToDoubleSeconds(time);
      }
    }
  };
  std::vector<std::future<absl::StatusOr<double>>> rates(threads);
  for (auto& rate : rates) rate = std::async(std::launch::async, load);
  double total = 0;
  for (auto& rate : rates) {
    ASSIGN_OR_RETURN(const double own, rate.get());
    total += own;
  }
  std::cout << total << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace tally

int main(int argc, char** argv) {
  int threads = 0;
  const bool is_valid = argc >= 3 && absl::SimpleAtoi(argv[1], &threads) && threads > 0;
  const absl::Status status = is_valid
                                  ? tally::Measure(threads, argv[2], {argv + 3, argv + argc})
                                  : tally::InputError("usage: loading THREADS JOB [KEY=VALUE]...");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
