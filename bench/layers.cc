// Times each layer of a job's slice on GPU 0, as it runs in its CUDA graph.
//
//   layers JOB    prints a line for each piece of the slice: its milliseconds, and its name

#include <algorithm>
#include <deque>
#include <iostream>
#include <string>
#include <vector>

#include "common/base/errors.h"
#include "cuda/backend.h"
#include "job/job_file.h"
#include "model/builder.h"
#include "model/init.h"
#include "model/probe.h"

namespace tally {
namespace {

constexpr int kRuns = 9;

struct Mark {
  std::string name;  // Of what ends here.
  cuda::Event event;
  std::vector<float> milliseconds;
};

absl::Status Profile(const char* path) {
  ASSIGN_OR_RETURN(const JobFile file, JobFile::Load(path, {}));
  const proto::Job& job = file.job();
  ASSIGN_OR_RETURN(const Graph graph, BuildGraph(job));
  ASSIGN_OR_RETURN(const cuda::Api* api, cuda::HostApi());

  // The first slice makes the events, and the capture after it takes them in the same order.
  std::deque<Mark> marks;
  size_t captured = 0;
  const auto mark = [&](cuda::Stream& stream, const std::string& name) {
    if (stream.capturing()) return stream.Record(marks[captured++].event);
    marks.push_back({name, cuda::Event(stream.gpu(), cudaEventDefault)});
  };
  const int64_t examples = job.batch().slice();
  ASSIGN_OR_RETURN(const CompiledModel compiled,
                   CudaBackend(*api, {0}, mark)
                       .Compile(graph, {.training_sizes = {examples},
                                        .tf32 = job.tf32(),
                                        .precision = job.precision()}));
  const Batch batch = ProbeBatch(graph, examples, 0);
  ASSIGN_OR_RETURN(const auto gradient, compiled.memory->Acquire(0));
  const std::vector<Payload> chunks = InitialWeights(graph, 0);
  for (int run = 0; run <= kRuns; ++run) {
    ASSIGN_OR_RETURN(const auto weights, compiled.memory->Load(chunks));
    RETURN_IF_ERROR(
        compiled.engines[0]->Train({batch, Step(run), 0}, *weights, *gradient).status());
    marks.back().event.Synchronize();
    for (size_t i = 1; run > 0 && i < marks.size(); ++i) {
      if (api->cudaEventElapsedTime.call(&marks[i].milliseconds.emplace_back(),
                                         marks[i - 1].event.get(),
                                         marks[i].event.get()) != cudaSuccess) {
        return absl::InternalError("the events of a CUDA graph have no times");
      }
    }
  }
  for (size_t i = 1; i < marks.size(); ++i) {
    std::ranges::sort(marks[i].milliseconds);
    std::cout << marks[i].milliseconds[kRuns / 2] << " " << marks[i].name << "\n";
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tally

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? tally::Profile(argv[1]) : tally::InputError("usage: layers JOB");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
