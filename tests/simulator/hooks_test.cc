// What happens between steps, and between a program's jobs.

#include <vector>

#include "absl/strings/match.h"
#include "tests/simulator/cluster.h"
#include "tests/simulator/toy_backend.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

using absl::Milliseconds;
using absl::Seconds;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Pair;

const ToyBackend kToy;

void RunToStep(Cluster& cluster, int64_t step) {
  ASSERT_TRUE(cluster.RunUntil([&] { return cluster.Status().step() >= step; }))
      << cluster.world().log();
}

void RunToItsEnd(Cluster& cluster) {
  ASSERT_TRUE(cluster.RunUntil([&] { return cluster.Done(); }, absl::Hours(3)))
      << cluster.world().log();
}

TEST(Hooks, AReplayReadsTheJournalAndDoesNotAskAgain) {
  const PreparedJob job = AsProgram(SmallJob({"steps=40"}), {.hook_every = 4});
  Cluster cluster(job, kToy, 1, {.checkpoints = {.every = absl::Hours(1)}});
  cluster.StartServers();
  cluster.StartWorker().compute_time = Milliseconds(20);
  RunToStep(cluster, 22);
  cluster.world().Kill(*cluster.workers()[0]);
  cluster.world().Kill(*cluster.servers()[0].process);
  cluster.StartServers();
  cluster.StartWorker();
  RunToItsEnd(cluster);
  EXPECT_THAT(cluster.world().log(), Mentions("rolled back to the checkpoint of step 0"));
  EXPECT_EQ(cluster.hook_calls().size(), 14);  // Multiples of 3 or 4, up to 28.
  EXPECT_THAT(cluster.hook_calls(), Each(Pair(::testing::_, 1)));
  EXPECT_TRUE(cluster.ReadOutputs() == Undisturbed(job, kToy));
  EXPECT_TRUE(cluster.Outcome()->stopped_by_hook());
  EXPECT_EQ(cluster.Outcome()->step(), Cluster::kHooksStopAt.value());
}

TEST(Hooks, ASlowOneRunsOnceAndBenchesNobody) {
  const PreparedJob job = AsProgram(SmallJob({"steps=6"}), {.hook_every = 4});
  Cluster cluster(job, kToy, 1, {});
  cluster.on_new_process = [](World::Process& process) {
    process.costs = {.tasks = {{"hooks", absl::Minutes(5)}}, .cores = {absl::Time(), absl::Time()}};
  };
  cluster.StartServers();
  cluster.StartWorker();
  cluster.StartWorker();
  cluster.RunFor(absl::Minutes(7));
  EXPECT_EQ(cluster.Status().waiting_for(), "the program's hooks of step 4");
  RunToItsEnd(cluster);
  EXPECT_THAT(cluster.hook_calls(),
              ElementsAre(Pair(Version(3), 1), Pair(Version(4), 1), Pair(Version(6), 1)));
  EXPECT_FALSE(absl::StrContains(cluster.world().log(), "is overdue")) << cluster.world().log();
}

TEST(Intervals, CheckpointsOfEveryNthStepAreKeptBesideTheLatest) {
  const PreparedJob job = SmallJob({"steps=23", "checkpoint_every={steps: 5}"});
  Cluster cluster(job, kToy, 1,
                  {.servers = 2, .checkpoints = {.every = Milliseconds(1), .keep = 1}});
  cluster.StartServers();
  cluster.StartWorker();
  RunToItsEnd(cluster);
  cluster.RunFor(Seconds(1));
  const CheckpointFiles files(cluster.disk(0), Cluster::kOut);
  std::vector<int64_t> steps;
  for (const proto::Manifest& manifest : Must(files.Find()).manifests) {
    steps.push_back(manifest.id().version());
    for (const proto::StoredChunk& chunk : manifest.chunks())
      EXPECT_TRUE(files.ReadChunk(manifest.id(), chunk).ok());
  }
  EXPECT_THAT(steps, ElementsAre(5, 10, 15, 20, 23));
}

TEST(Stages, AWorkerThatComesLateSkipsThroughTheJobsThatAreDone) {
  const PreparedJob first = AsProgram(SmallJob({"steps=5", "ema={}"}), {.may_continue = true});
  const std::vector later = {AsProgram(SmallJob({"steps=60", "seed=2"}), {.may_continue = true})};
  Cluster cluster(first, kToy, 1, {.servers = 2, .shared_disk = false, .later_stages = later});
  cluster.StartServers();
  cluster.StartWorker();
  ASSERT_TRUE(cluster.RunUntil([&] { return cluster.Status().stage() == 1; }));
  RunToStep(cluster, 10);
  cluster.world().Kill(*cluster.workers().back());
  cluster.StartWorker();
  RunToItsEnd(cluster);
  ASSERT_TRUE(cluster.RunUntil([&] { return cluster.servers()[1].process->outcome.has_value(); }));
  EXPECT_EQ(cluster.servers()[1].process->outcome, absl::OkStatus());
  EXPECT_EQ(cluster.Outcome()->rollbacks(), 0);
  EXPECT_THAT(cluster.results(), ElementsAre(Pair(0, true), Pair(0, false), Pair(1, true)));
  EXPECT_TRUE(cluster.ReadOutputs() == Undisturbed(first, kToy, later));
}

TEST(Stages, AStopAfterAJobEndsTheRunAsDoneOnlyIfTheProgramHasNoOther) {
  const PreparedJob job = AsProgram(SmallJob({"steps=2"}), {.may_continue = true});
  for (const int later_jobs : {0, 1}) {
    const std::vector<PreparedJob> later(later_jobs, job);
    Cluster cluster(job, kToy, 1, {.servers = 2, .later_stages = later});
    cluster.StartServers();
    cluster.StartWorker();
    ASSERT_TRUE(cluster.RunUntil([&] { return !cluster.results().empty(); }));
    proto::Header stop;
    stop.mutable_stop_request();
    const Cluster::Answer& answer = cluster.Ask(stop);
    cluster.RunFor(Seconds(20));
    EXPECT_EQ(answer.header.status().state(), proto::JobStatus::DONE);
    for (const Cluster::Server& server : cluster.servers()) {
      EXPECT_EQ(server.process->outcome.value().code(),
                later_jobs == 0 ? absl::StatusCode::kOk : absl::StatusCode::kCancelled);
    }
  }
}

TEST(Stages, ServersEndInTimeIfNoProgramSaysThatItHasEnded) {
  const PreparedJob job = AsProgram(SmallJob({"steps=5"}), {.may_continue = true});
  Cluster cluster(job, kToy, 1, {.servers = 2, .stage_patience = absl::Minutes(1)});
  cluster.world().tamper = [](const World::Process& /*sender*/, Message& message) {
    if (message.header.has_program_ended()) message.header.mutable_status_request();
  };
  cluster.StartServers();
  cluster.StartWorker();
  cluster.RunFor(Seconds(50));
  EXPECT_EQ(cluster.Status().state(), proto::JobStatus::DONE);
  EXPECT_FALSE(cluster.Done());
  cluster.RunFor(Seconds(20));
  for (const Cluster::Server& server : cluster.servers())
    EXPECT_EQ(server.process->outcome, absl::OkStatus());
}

}  // namespace
}  // namespace tally::simulator
