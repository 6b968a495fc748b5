// Times a job's slice alone on one core, and that core's peak of fused multiply-adds.
//
//   cpu JOB    prints names and figures: the instruction set; the operations that an example takes
//              in training; and operations per second at the peak, going forward, and in training

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "common/base/errors.h"
#include "cpu/backend.h"
#include "cpu/products/product.h"
#include "cpu/vectors/isa.h"
#include "job/job_file.h"
#include "model/builder.h"
#include "model/init.h"
#include "model/ops/op.h"
#include "model/probe.h"

namespace tally {
namespace {

template <typename Work>
double Seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Of the products, as the definition counts them: with a convolution's padding, and without
// Winograd's savings; but without the half of causal attention that is never seen.
double OperationsPerExample(const Graph& graph, bool training) {
  double operations = 0;
  for (const GraphNode& node : graph.nodes) {
    // The input needs no gradient.
    const int64_t products = !training ? 1 : (node.inputs == std::vector{0} ? 2 : 3);
    operations += static_cast<double>(2 * products * node.op->multiply_adds(node));
  }
  return operations;
}

// A model with one version of its weights, and one slice.
struct Trainer {
  static absl::StatusOr<Trainer> Make(const proto::Job& job, const Graph& graph) {
    const int64_t examples = job.batch().slice();
    Trainer trainer{ProbeBatch(graph, examples, 0)};
    ASSIGN_OR_RETURN(trainer.compiled,
                     CpuBackend().Compile(graph, {.training_sizes = {examples},
                                                  .evaluation_sizes = {examples},
                                                  .precision = job.precision(),
                                                  .conv_algorithm = job.conv_algorithm()}));
    ASSIGN_OR_RETURN(trainer.weights, trainer.compiled.memory->Load(InitialWeights(graph, 0)));
    ASSIGN_OR_RETURN(trainer.gradient, trainer.compiled.memory->Acquire(0));
    return trainer;
  }

  double TimeSlice() const {
    return Seconds([&] {
      CHECK_OK(compiled.engines[0]->Train({batch, Step(0), 0}, *weights, *gradient).status());
    });
  }

  double TimeForward() const {
    return Seconds([&] { CHECK_OK(compiled.engines[0]->Evaluate(batch, *weights, {}).status()); });
  }

  Batch batch;
  CompiledModel compiled;
  std::unique_ptr<Weights> weights;
  std::unique_ptr<Buffer> gradient;
};

absl::Status TimeJob(const char* path) {
  ASSIGN_OR_RETURN(const JobFile file, JobFile::Load(path, {}));
  ASSIGN_OR_RETURN(const Graph graph, BuildGraph(file.job()));
  ASSIGN_OR_RETURN(const Trainer trainer, Trainer::Make(file.job(), graph));
  // The peak is measured between the slices, since the machine's speed drifts.
  std::vector<double> seconds;
  std::vector<double> forward_seconds;
  std::vector<double> peaks;
  const auto until = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  while (std::chrono::steady_clock::now() < until || seconds.size() < 9) {
    seconds.push_back(trainer.TimeSlice());
    forward_seconds.push_back(trainer.TimeForward());
    double operations = 0;
    const double taken = Seconds([&] { operations = cpu::RunBareMultiplyAdds(20'000'000); });
    peaks.push_back(operations / taken);
  }
  const auto rate = [&](bool training, const std::vector<double>& times) {
    return OperationsPerExample(graph, training) * static_cast<double>(trainer.batch.size) /
           Median(times);
  };
  std::cout << "isa " << cpu::NameOf(cpu::CurrentIsa()) << "\noperations "
            << OperationsPerExample(graph, /*training=*/true) << "\npeak " << Median(peaks)
            << "\nforward " << rate(false, forward_seconds) << "\ntraining " << rate(true, seconds)
            << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace tally

int main(int argc, char** argv) {
  absl::Status status =
      argc == 2 ? tally::cpu::LimitIsaByEnvironment() : tally::InputError("usage: cpu JOB");
  if (status.ok()) status = tally::TimeJob(argv[1]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
