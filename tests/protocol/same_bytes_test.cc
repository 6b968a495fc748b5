// Runs the real coordinator, shards and workers through many seeded orders of events.

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cluster/prepare.h"
#include "cpu/backend.h"
#include "server/coordinator.h"
#include "server/shard.h"
#include "tests/protocol/shuffled_host.h"
#include "tests/support/arrays.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"
#include "worker/worker.h"

namespace tally {
namespace {

constexpr int kSchedules = 500;
constexpr int kEventLimit = 3'000'000;
constexpr absl::Duration kPatience = absl::Minutes(10);

struct Outputs final : RunStore {
  absl::Status AppendMetrics(const std::string& lines) override {
    metrics += lines;
    return absl::OkStatus();
  }
  absl::Status SaveModel(const Payload& safetensors) override {
    model = std::string(safetensors);
    return save_result;
  }
  absl::Status SaveOutcome(const proto::JobStatus& outcome) override {
    status = outcome;
    return absl::OkStatus();
  }

  absl::Status save_result;
  std::string metrics;
  std::string model;
  proto::JobStatus status;
};

struct Export {
  int64_t version = -1;
  std::string file;
};

class Exporter final : public Machine {
 public:
  explicit Exporter(Export& result) : result_(result) {}

 private:
  void OnStarted() override { out().Dial({Peer::Role::kCoordinator, "0"}); }
  void OnTick() override {}
  void OnLinkUp(LinkId link) override { out().Send(link).mutable_export_request(); }
  void OnLinkDown(LinkId /*link*/, const std::string& /*reason*/) override {
    out().Finish(absl::OkStatus());
  }
  absl::Status OnMessage(LinkId /*link*/, Message message) override {
    result_ = {message.header.export_piece().version(), std::string(message.data)};
    return absl::OkStatus();
  }
  void OnBadMessage(LinkId /*link*/, const absl::Status& /*error*/) override {}
  void Advance() override {}

  Export& result_;
};

// Batch norm and dropout, 7 slices to a step, and a last step of 2 slices, one of a single example.
proto::Job Job(const std::string& length) {
  std::mt19937 random(1);
  const auto write = [&](const std::string& name, int examples) {
    std::vector<float> x(examples * size_t{20});
    std::vector<int32_t> y(examples);
    for (float& value : x) value = std::normal_distribution<float>()(random);
    for (int32_t& label : y) label = static_cast<int32_t>(random() % 3);
    WriteTestFile(name + "x.npy", Npy("<f4", absl::StrCat("(", examples, ", 20)"), RawBytes(x)));
    WriteTestFile(name + "y.npy", Npy("<i4", absl::StrCat("(", examples, ",)"), RawBytes(y)));
  };
  write("", 31);
  write("e", 9);
  return SampleJob(
      {"model={input: 20, layers: [linear: {features: 40}, batch_norm, relu, dropout, linear: "
       "{features: 3}]}",
       "data.eval={inputs: ex.npy, targets: ey.npy}", "batch={global: 14, slice: 2}", length});
}

class Cluster {
 public:
  Cluster(const PreparedJob& job, uint64_t seed, int servers) : host_(seed), servers_(servers) {
    host_.Add(std::make_unique<Coordinator>(
                  job,
                  Coordinator::Options{
                      .servers = servers, .patience = kPatience, .linger = absl::Minutes(1)},
                  outputs_),
              Peer{Peer::Role::kCoordinator, "0"});
  }

  ShuffledHost& host() { return host_; }
  Outputs& outputs() { return outputs_; }

  int AddShard(int index, int64_t spare_bytes) {
    const std::string address = absl::StrCat(index);
    return host_.Add(std::make_unique<Shard>(
                         Shard::Options{index, servers_, "0", address, kPatience, spare_bytes}),
                     Peer{Peer::Role::kShard, address});
  }
  int AddWorker(int lanes, bool leave_root = false) {
    return AddWorker(backend_, lanes, leave_root);
  }
  int AddWorker(const Backend& backend, int lanes, bool leave_root) {
    return host_.Add(std::make_unique<Worker>(Worker::Options{.coordinator = "0",
                                                              .capacity = {.lanes = lanes},
                                                              .patience = kPatience,
                                                              .shard_is_local = leave_root},
                                              backend));
  }

  void Run(int64_t events = kEventLimit) {
    while (events-- > 0 && host_.Step()) {
    }
  }

 private:
  CpuBackend backend_;
  Outputs outputs_;
  ShuffledHost host_;
  int servers_;
};

Outputs Undisturbed(const proto::Job& job) {
  Cluster cluster(Must(PrepareJob(job)), 0, 1);
  cluster.AddShard(0, 1 << 30);
  cluster.AddWorker(1);
  cluster.Run();
  CHECK(cluster.outputs().status.state() == proto::JobStatus::DONE);
  return cluster.outputs();
}

// Workers come and go, links break, and exports are asked for. Returns the processes that live.
std::vector<int> Disturb(Cluster& cluster, int servers, std::deque<Export>& exports) {
  ShuffledHost& host = cluster.host();
  std::vector<int> workers;
  const auto add_worker = [&] {
    workers.push_back(cluster.AddWorker(1 + static_cast<int>(host.Draw(3)), host.Draw(4) == 0));
  };
  const auto spare = [&] { return std::array<int64_t, 3>{0, 4000, 1 << 30}[host.Draw(3)]; };

  std::vector<int> living = {0, cluster.AddShard(0, spare())};
  add_worker();
  for (int shard = 1; shard < servers; ++shard) living.push_back(cluster.AddShard(shard, spare()));
  for (int64_t faults = host.Draw(40); faults > 0 && cluster.outputs().model.empty(); --faults) {
    const int64_t fault = host.Draw(8);
    if (fault < 3) {
      add_worker();
    } else if (fault == 3 && !workers.empty()) {
      std::swap(workers.back(), workers[host.Draw(std::ssize(workers))]);
      host.Kill(workers.back());
      workers.pop_back();
    } else if (fault == 4) {
      host.Add(std::make_unique<Exporter>(exports.emplace_back()));
    } else {
      host.BreakALink(/*except=*/{living[0], living[1]});
    }
    if (workers.empty()) add_worker();
    cluster.Run(host.Draw(400));
  }
  living.insert(living.end(), workers.begin(), workers.end());
  return living;
}

TEST(SameBytes, OnAnyClusterInAnyOrderWhileWorkersAndLinksComeAndGo) {
  constexpr int kSteps = 11;
  std::map<int64_t, Outputs> after;
  for (int steps = 0; steps <= kSteps; ++steps) {
    after[steps] = Undisturbed(Job(absl::StrCat("steps=", steps)));
  }
  ASSERT_NE(after[kSteps].model, after[kSteps - 1].model);
  const PreparedJob job = Must(PrepareJob(Job(absl::StrCat("steps=", kSteps))));
  ASSERT_EQ(job.layout.num_chunks(), 4);

  std::set<int64_t> exported;
  for (int seed = 1; seed <= kSchedules; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    const int servers = 1 + seed % 5;  // The fifth owns nothing.
    std::deque<Export> exports;
    Cluster cluster(job, seed, servers);
    const std::vector<int> living = Disturb(cluster, servers, exports);
    cluster.Run();

    for (const int process : living) {
      ASSERT_EQ(cluster.host().outcome(process), absl::OkStatus()) << "process " << process;
    }
    ASSERT_TRUE(cluster.outputs().model == after[kSteps].model);
    ASSERT_EQ(cluster.outputs().metrics, after[kSteps].metrics);
    for (const Export& result : exports) {
      if (result.version < 0) continue;  // Its link broke.
      ASSERT_TRUE(result.file == after[result.version].model)
          << "export of version " << result.version;
      exported.insert(result.version);
    }
  }
  EXPECT_EQ(exported.size(), kSteps + 1);
}

TEST(Protocol, AJobWithoutWorkersCanStillBeExported) {
  Cluster cluster(Must(PrepareJob(Job("epochs=1"))), 1, 2);
  cluster.AddShard(0, 0);
  cluster.AddShard(1, 0);
  Export result;
  cluster.host().Add(std::make_unique<Exporter>(result));
  cluster.Run();
  EXPECT_EQ(result.version, 0);
  EXPECT_TRUE(result.file == Undisturbed(Job("steps=0")).model);
}

TEST(Protocol, ARestartedServerFailsTheJobInsteadOfServingFreshWeights) {
  Cluster cluster(Must(PrepareJob(Job("epochs=100"))), 1, 2);
  cluster.AddShard(0, 0);
  const int second = cluster.AddShard(1, 0);
  const int worker = cluster.AddWorker(1);
  while (cluster.outputs().metrics.empty()) ASSERT_TRUE(cluster.host().Step());
  cluster.host().Kill(second);
  cluster.Run(1000);
  cluster.AddShard(1, 0);
  cluster.Run();
  EXPECT_THAT(cluster.outputs().status.error(), Mentions("server 1 was restarted"));
  EXPECT_NE(cluster.host().outcome(worker).value_or(absl::OkStatus()), absl::OkStatus());
  EXPECT_EQ(cluster.outputs().model, "");
}

TEST(Protocol, AServerThatOwnsNothingMayDieAndComeBack) {
  Cluster cluster(Must(PrepareJob(Job("epochs=20"))), 1, 5);
  for (int shard = 0; shard < 4; ++shard) cluster.AddShard(shard, 0);
  const int idle = cluster.AddShard(4, 0);
  cluster.AddWorker(1);
  while (cluster.outputs().metrics.empty()) ASSERT_TRUE(cluster.host().Step());
  cluster.host().Kill(idle);
  cluster.Run(1000);
  cluster.AddShard(4, 0);
  cluster.Run();
  EXPECT_EQ(cluster.outputs().status.state(), proto::JobStatus::DONE);
}

TEST(Protocol, ASecondCopyOfAShardIsRefusedAndTheJobGoesOn) {
  Cluster cluster(Must(PrepareJob(Job("epochs=3"))), 1, 2);
  cluster.AddShard(0, 0);
  cluster.AddShard(1, 0);
  cluster.AddWorker(1);
  while (cluster.outputs().metrics.empty()) ASSERT_TRUE(cluster.host().Step());
  const int copy = cluster.AddShard(1, 0);
  cluster.Run();
  EXPECT_THAT(InputErrorOf(cluster.host().outcome(copy).value_or(absl::OkStatus())),
              Mentions("already served"));
  EXPECT_TRUE(cluster.outputs().model == Undisturbed(Job("epochs=3")).model);
}

TEST(Protocol, AServerThatNeverComesEndsTheJobAfterThePatience) {
  Cluster cluster(Must(PrepareJob(Job("epochs=1"))), 1, 2);
  cluster.AddShard(0, 0);
  cluster.AddWorker(1);
  cluster.Run();
  EXPECT_THAT(cluster.outputs().status.error(), Mentions("10m", "server 1", "--patience"));
}

TEST(Protocol, AModelThatCannotBeSavedFailsTheJob) {
  Cluster cluster(Must(PrepareJob(Job("steps=1"))), 1, 1);
  cluster.outputs().save_result = absl::UnavailableError("disk full");
  cluster.AddShard(0, 0);
  const int worker = cluster.AddWorker(1);
  cluster.Run();
  EXPECT_EQ(cluster.outputs().status.state(), proto::JobStatus::FAILED);
  EXPECT_EQ(cluster.host().outcome(worker), absl::UnavailableError("disk full"));
}

// Stands for another kind of processor: its batch norm is off by a hair.
class OtherArithmetic final : public Backend {
  absl::StatusOr<Program> Compile(const Graph& graph,
                                  const CompileOptions& options) const override {
    Graph changed = graph;
    std::get<op::BatchNorm>(changed.values[2].op).eps *= 1.1F;
    return CpuBackend().Compile(changed, options);
  }
};

TEST(Protocol, AWorkerThatRoundsDifferentlyMakesTheRunNotReproducible) {
  EXPECT_TRUE(Undisturbed(Job("epochs=1")).status.reproducible());
  const OtherArithmetic other;
  Cluster cluster(Must(PrepareJob(Job("epochs=10"))), 1, 1);
  cluster.AddShard(0, 0);
  cluster.AddWorker(1);
  cluster.AddWorker(other, 1, false);
  cluster.Run();
  EXPECT_EQ(cluster.outputs().status.state(), proto::JobStatus::DONE);
  EXPECT_FALSE(cluster.outputs().status.reproducible());
}

}  // namespace
}  // namespace tally
