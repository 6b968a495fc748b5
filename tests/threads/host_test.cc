// The machines on real threads, without gRPC, so that ThreadSanitizer sees every hand-off.

#include "cluster/host/host.h"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/time/clock.h"
#include "common/base/files.h"
#include "cpu/backend.h"
#include "server/coordinator/coordinator.h"
#include "server/shard/shard.h"
#include "tests/simulator/cluster.h"
#include "tests/support/testing.h"
#include "worker/worker.h"

#ifdef __SANITIZE_THREAD__
// ThreadSanitizer cannot see the atomics in prebuilt libraries. Abseil's count of references orders
// the freeing of a payload after its reads, so this takes the place of the library's copy.
void absl::Cord::DestroyCordSlow() { cord_internal::CordRep::Unref(contents_.as_tree()); }
#endif

namespace tally {
namespace {

// Keeps the last thing that it is told.
class Listener final : public Connection {
 public:
  void Send(Message message) override {
    const std::scoped_lock lock(mutex_);
    last_ = std::move(message);
  }
  void Close() override { closed_ = true; }
  Message Await() {
    while (!closed_) absl::SleepFor(absl::Milliseconds(1));
    const std::scoped_lock lock(mutex_);
    return last_;
  }

 private:
  std::mutex mutex_;
  Message last_;
  std::atomic<bool> closed_ = false;
};

// Two shards and their workers, on one host.
class ThreadedCluster {
 public:
  explicit ThreadedCluster(const PreparedJob& job) {
    const Run::Options run{.servers = 2, .checkpoints = {.every = absl::Milliseconds(5)}};
    coordinator_ = &Add(std::make_unique<Coordinator>(OpenJob{.job = job, .store = &store_},
                                                      Coordinator::Options{.run = run}));
    coordinator_->Start();
    StartShard(0);
  }
  ~ThreadedCluster() { host_.Stop(); }

  Runner& StartShard(int index) {
    const std::string address = index == 0 ? Peer::kThisProcess : "second";
    Runner& shard = Add(std::make_unique<Shard>(
        Shard::Options{
            .index = index, .servers = 2, .coordinator = Peer::kThisProcess, .address = address},
        store_.checkpoints()));
    {
      const std::scoped_lock lock(mutex_);
      shards_[address] = &shard;
    }
    shard.Start();
    return shard;
  }

  Runner& StartWorker() {
    Runner& worker = Add(std::make_unique<Worker>(
        Worker::Options{.coordinator = Peer::kThisProcess, .capacity = {.lanes = 2}}, backend_));
    worker.Start();
    return worker;
  }

  Message Ask(const proto::Header& request) {
    const auto listener = std::make_shared<Listener>();
    coordinator_->Accept(listener).Deliver({request});
    return listener->Await();
  }

  // Returns once a checkpoint lies so many steps beyond the present one.
  proto::JobStatus Advance(int64_t steps) {
    proto::Header request;
    request.mutable_status_request();
    proto::JobStatus status = Ask(request).header.status();
    for (const int64_t goal = status.step() + steps; status.checkpoint() < goal;) {
      absl::SleepFor(absl::Milliseconds(1));
      status = Ask(request).header.status();
      CHECK_NE(status.state(), proto::JobStatus::FAILED) << status.error();
    }
    return status;
  }

 private:
  Runner& Add(std::unique_ptr<Machine> machine) {
    return host_.Add(std::move(machine), [](const absl::Status& /*status*/) {});
  }

  std::shared_ptr<Connection> Dial(const Peer& peer, Port port) {
    std::unique_lock lock(mutex_);
    Runner* runner = peer.role == Peer::Role::kCoordinator ? coordinator_ : shards_[peer.address];
    lock.unlock();
    return runner->DialLocally(port);
  }

  const CpuBackend backend_;
  RunStore store_{FileSystem::Real(), TestFolder() / "run"};
  std::mutex mutex_;
  Runner* coordinator_ = nullptr;
  std::map<std::string, Runner*> shards_;
  Host host_{{.compute_threads = 4,
              .loader_threads = 2,
              .spin = std::chrono::microseconds(50),
              .dial = [this](const Peer& peer, Port port) { return Dial(peer, port); },
              .log = [](const std::string& /*line*/) {}}};
};

// The parameter changes the job. The second model is large enough to be cut into bands.
class ThreadHost : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(
    , ThreadHost,
    ::testing::Values(
        "seed=1",
        "model={input: [5, 2, 2], layers: [conv: {channels: 64, kernel: 1}, conv: {channels: 128, "
        "kernel: 3, padding: 1}, relu, "
        "conv: {channels: 64, kernel: 3, padding: 1}, flatten, linear: {features: 3}]}"));

TEST_P(ThreadHost, GivesTheUndisturbedBytesThoughWorkersAndAShardComeAndGo) {
  ThreadedCluster cluster(simulator::SmallJob({GetParam(), "epochs=1000000"}));
  Runner* shard = &cluster.StartShard(1);
  Runner* worker = &cluster.StartWorker();
  cluster.StartWorker();
  for (int round = 0; round < 4; ++round) {
    cluster.Advance(10);
    worker->Post(Interrupted{});
    worker = &cluster.StartWorker();
    cluster.Advance(10);
    shard->Disconnect();
    shard = &cluster.StartShard(1);
  }
  EXPECT_EQ(cluster.Advance(10).rollbacks(), 4);

  proto::Header request;
  request.mutable_export_request();
  const Message exported = cluster.Ask(request);
  const std::string steps = absl::StrCat("steps=", exported.header.export_piece().version());
  EXPECT_TRUE(exported.data ==
              simulator::Undisturbed(simulator::SmallJob({GetParam(), steps}), CpuBackend()).model);
}

}  // namespace
}  // namespace tally
