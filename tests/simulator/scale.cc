// Predicts the seconds of a step from measured costs, by running the real machines on a toy model.
// bench/scale.py drives it.
//
// All servers do the same, each on its share of the model. So one server stands for them all: it is
// charged for that share, and the workers for the whole model.

#include <algorithm>
#include <iostream>
#include <sstream>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/simulator/cluster.h"
#include "tests/simulator/toy_backend.h"

namespace tally::simulator {
namespace {

struct Setting {
  int workers = 1;
  int servers = 1;
  int slices = 1;  // Of each worker, which has a lane for each.
  int server_cores = 1;
  double model_bytes = 0;
  double gigabits = 0;
  // Seconds: for one slice, and for the whole model on one core.
  double compute = 0;
  double add = 0;
  double apply = 0;
  std::vector<std::string> assignments;
};

double StepSeconds(const Setting& setting) {
  constexpr int kWarm = 4;
  constexpr int kTimed = 6;
  const int slices = setting.workers * setting.slices;
  std::vector<std::string> assignments = setting.assignments;
  assignments.insert(assignments.end(), {absl::StrCat("batch={slice: 1, global: ", slices, "}"),
                                         "data.eval=", "epochs=1000"});
  const PreparedJob job = SmallJob(assignments, slices);
  const double share = 1.0 / setting.servers / static_cast<double>(job.plan.layout.num_chunks());
  const double seconds_per_byte = setting.model_bytes /
                                  static_cast<double>(FloatBytes(job.plan.layout.size())) * 8e-9 /
                                  setting.gigabits;

  const ToyBackend toy = ToyBackend::WithoutBands();
  Cluster cluster(job, toy, 1, {.checkpoints = {.every = absl::InfiniteDuration()}});
  cluster.on_new_process = [&](World::Process& process) {
    process.latency = absl::Microseconds(100);
    const bool is_server = cluster.workers().empty();
    process.costs = {
        .tasks = {{"compute", absl::Seconds(setting.compute)},
                  {"add", absl::Seconds(setting.add)},
                  {"shard add", absl::Seconds(setting.add * share)},
                  {"apply", absl::Seconds(setting.apply * share)}},
        .cores = std::vector<absl::Time>(is_server ? setting.server_cores : setting.slices),
        .seconds_per_byte = seconds_per_byte / (is_server ? setting.servers : 1)};
  };
  cluster.StartServers();
  for (int i = 0; i < setting.workers; ++i) cluster.StartWorker(setting.slices);
  // Each epoch is one step, and adds a line.
  const auto reach = [&](int step) {
    size_t size = 0;
    int64_t lines = 0;
    CHECK(cluster.RunUntil([&] {
      const std::string metrics = cluster.Read(RunStore::kMetrics);
      if (std::exchange(size, metrics.size()) != metrics.size())
        lines = std::ranges::count(metrics, '\n');
      return lines >= step;
    }));
    return cluster.world().now();
  };
  const absl::Time start = reach(kWarm);
  return absl::ToDoubleSeconds(reach(kWarm + kTimed) - start) / kTimed;
}

// The simulator's jobs lie in a test's folder, so this has the form of a test. It reads a setting
// from each line of its input.
TEST(Scale, PredictsEachSettingOfItsInput) {
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    Setting setting;
    ASSERT_TRUE(words >> setting.workers >> setting.servers >> setting.slices >>
                setting.server_cores >> setting.model_bytes >> setting.gigabits >>
                setting.compute >> setting.add >> setting.apply);
    for (std::string assignment; words >> assignment;) setting.assignments.push_back(assignment);
    std::cout << "seconds " << StepSeconds(setting) << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace tally::simulator
