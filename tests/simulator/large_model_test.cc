// A model of many pieces, which server 0 passes on without ever holding it.

#include <string>

#include "tests/simulator/cluster.h"
#include "tests/simulator/toy_backend.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

using absl::Seconds;

const ToyBackend kToy;
constexpr int kServers = 8;

// 64 chunks.
PreparedJob LargeJob(int steps) {
  return SmallJob({"model.layers=[linear: {features: 690000}, linear: {features: 3}]",
                   "batch={global: 2, slice: 2}", "data.eval=null", absl::StrCat("steps=", steps)});
}

const std::string& FirstModel() {
  static const auto* const model = new std::string(Undisturbed(LargeJob(0), kToy).model);
  return *model;
}

proto::Header ExportRequest() {
  proto::Header request;
  request.mutable_export_request();
  return request;
}

// The servers of a job that waits for its first worker.
class LargeModel : public ::testing::Test {
 protected:
  LargeModel() {
    cluster_.StartServers();
    EXPECT_TRUE(cluster_.RunUntil([&] { return cluster_.Status().waiting_for() == "a worker"; }));
  }

  bool AwaitEnd(const Cluster::Answer& answer) {
    return cluster_.RunUntil(
        [&] { return answer.header.has_end() || answer.data.size() == FirstModel().size(); });
  }
  World::Process& server(int index) { return *cluster_.servers()[index].process; }

  const PreparedJob job_ = LargeJob(1);
  Cluster cluster_{job_, kToy, 1, {.servers = kServers, .shared_disk = false}};
};

TEST_F(LargeModel, Server0HoldsOnlyItsShardAndAFewPiecesToStartAndExport) {
  const Cluster::Answer& answer = cluster_.Ask(ExportRequest());
  ASSERT_TRUE(AwaitEnd(answer));

  EXPECT_TRUE(answer.data == FirstModel());
  EXPECT_LT(server(0).meter->peak, std::ssize(FirstModel()) / 2);
}

TEST_F(LargeModel, AClientThatAsksDuringAnotherExportGetsTheNextSnapshot) {
  const Cluster::Answer& first = cluster_.Ask(ExportRequest());
  ASSERT_TRUE(cluster_.RunUntil([&] { return !first.data.empty(); }));
  const Cluster::Answer& second = cluster_.Ask(ExportRequest());

  ASSERT_TRUE(AwaitEnd(first) && AwaitEnd(second));
  EXPECT_TRUE(first.data == FirstModel() && second.data == FirstModel());
}

TEST_F(LargeModel, AnExportThatLosesAServerPartWaySaysSoAndTheNextWaitsForIt) {
  const Cluster::Answer& cut = cluster_.Ask(ExportRequest());
  ASSERT_TRUE(cluster_.RunUntil([&] { return !cut.data.empty(); }));
  cluster_.world().Kill(server(3));
  ASSERT_TRUE(AwaitEnd(cut));
  EXPECT_THAT(cut.header.end().message(), Mentions("a server was lost", "try again"));

  const Cluster::Answer& next = cluster_.Ask(ExportRequest());
  cluster_.RunFor(Seconds(5));
  cluster_.StartServer(3);
  ASSERT_TRUE(AwaitEnd(next));
  EXPECT_TRUE(next.data == FirstModel());
}

TEST(LargeJob, SavesItsModelThoughServersDieDuringTheFirstWeightsAndDuringTheSave) {
  const PreparedJob job = LargeJob(0);
  Cluster cluster(job, kToy, 1, {.servers = 2, .shared_disk = false});
  cluster.StartServers();
  const auto replace_server_1 = [&] {
    cluster.world().Kill(*cluster.servers().back().process);
    cluster.StartServer(1);
  };
  ASSERT_TRUE(
      cluster.RunUntil([&] { return absl::StrContains(cluster.world().log(), "and holds"); }));
  replace_server_1();
  ASSERT_TRUE(
      cluster.RunUntil([&] { return cluster.disk(0).Size("run/model.safetensors.part").ok(); }));
  replace_server_1();

  ASSERT_TRUE(cluster.RunUntil([&] { return cluster.Done(); })) << cluster.world().log();
  EXPECT_TRUE(cluster.Read(RunStore::kModel) == FirstModel());
  EXPECT_FALSE(cluster.disk(0).Size("run/model.safetensors.part").ok());
}

TEST(LargeJob, AProgramsWeightsPassThroughServer0BothWaysThoughItsFirstWorkerDies) {
  const PreparedJob job = AsProgram(LargeJob(0));
  Cluster cluster(job, kToy, 1, {.servers = kServers, .shared_disk = false});
  cluster.StartServers();
  const auto is_uploading = [&] {
    return cluster.disk(0).Size("run/checkpoints/first-weights.part").ok();
  };
  World::Process& first = cluster.StartWorker();
  ASSERT_TRUE(cluster.RunUntil(is_uploading));
  cluster.world().Kill(first);
  const World::Process& second = cluster.StartWorker();

  ASSERT_TRUE(cluster.RunUntil([&] { return second.outcome.has_value(); }))
      << cluster.world().log();
  EXPECT_THAT(cluster.world().log(), Mentions("has the model, as the main lane"));
  EXPECT_TRUE(cluster.Read(RunStore::kModel) == FirstModel());
  EXPECT_FALSE(is_uploading());
  EXPECT_LT(cluster.servers()[0].process->meter->peak, std::ssize(FirstModel()) / 2);
}

}  // namespace
}  // namespace tally::simulator
