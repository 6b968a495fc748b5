// TALLY_SEEDS=7 replays one schedule and prints its log; TALLY_SEEDS=1-200000 runs a range.

#include <algorithm>
#include <string>
#include <vector>

#include "cpu/backend.h"
#include "tests/simulator/fault_run.h"
#include "tests/simulator/seeds.h"
#include "tests/simulator/toy_backend.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

void RunSeeds(int usual_count, const std::function<FaultRun(int)>& run_for,
              const std::vector<std::string>& sights) {
  Seeds("//tests/simulator:schedules_test", usual_count).ExpectAllPass(run_for, sights);
}

TEST(FaultRun, EveryScheduleEndsWithTheUndisturbedBytes) {
  const ToyBackend toy;
  const Trial narrow(toy, {}, 31, 11);
  const Trial wide(toy, {"batch={global: 20, slice: 1}"}, 31, 5);
  ASSERT_NE(narrow.after[11].model, narrow.after[10].model);
  ASSERT_EQ(narrow.job.plan.layout.num_chunks(), 4);

  std::vector<std::string> sights = {"rolled back to",
                                     "resuming from",
                                     "is overdue",
                                     "gets slices again",
                                     "loses power part way",
                                     "is already served",
                                     "takes its place",
                                     "trying an older one",
                                     "passing over a checkpoint",
                                     "cannot write a checkpoint",
                                     "it fell silent",
                                     "stopped; run the same command"};
  for (int version = 0; version <= 11; ++version) {
    sights.push_back(absl::StrCat("exported version ", version, "."));
  }
  RunSeeds(
      5000,
      [&](int seed) {
        return seed % 4 == 0 ? FaultRun(wide, seed, 1 + seed / 4 % 16)
                             : FaultRun(narrow, seed, seed % 4);
      },
      sights);
}

TEST(FaultRun, SoDoesOneThatClipsSkipsAndKeepsItsBest) {
  const ToyBackend toy(0, /*spoilt=*/Step(4));
  const std::vector<std::string> recipe = {
      "on_nonfinite=skip",
      "optimizer={kind: rmsprop, lr: 0.003, momentum: 0.5, clip_grad_norm: 0.5, schedule: {kind: "
      "cosine, warmup_steps: 2, steps: 20}}"};
  const Trial trial(toy, recipe, 31, 20, {"patience=2"});
  ASSERT_EQ(trial.after[5].model, trial.after[4].model);
  // It ends early, with the model of an epoch that is neither the first nor the last.
  const int64_t epochs = std::ranges::count(trial.last.metrics, '\n');
  ASSERT_TRUE(epochs > 3 && epochs < 7) << trial.after.back().metrics;
  ASSERT_EQ(trial.last.model, trial.after[3 * (epochs - 2)].model);
  RunSeeds(1000, [&](int seed) { return FaultRun(trial, seed, seed % 4); },
           {"rolled back to", "skipped step 5"});
}

TEST(FaultRun, SoDoesASweepThatHalvesDivergesAndRunsOutOfPatience) {
  const ToyBackend toy(0, /*spoilt=*/Step(7));
  const Trial trial(toy, {"on_nonfinite=skip", "optimizer.lr=0.003"}, 31, 17,
                    {"patience=2", R"(sweep={
      halving: {every_epochs: 4, keep: 0.6}, rank_by: loss, variants: [
      {name: base}, {name: stops, set: {on_nonfinite: stop, optimizer.lr: 0.0001}},
      {name: clips, set: {seed: 2, optimizer: {kind: sgd, lr: 0.01, clip_grad_norm: 0.5}}},
      {name: tiny, set: {model.layers: [linear: {features: 3}]}},
      {name: frozen, set: {seed: 3, model.freeze: ["0"]}}, {name: last, set: {seed: 4}},
      {name: still, set: {seed: 5, optimizer.lr: 0, model.layers: [linear: {features: 3}]}}]})"});
  RunSeeds(600, [&](int seed) { return FaultRun(trial, seed, seed % 4); },
           {"rolled back to", "halving stops", "diverged by step", "patience has run out"});
}

TEST(FaultRun, SoDoesOneWhoseFrozenChunksAreSentOnce) {
  const ToyBackend toy;
  const Trial trial(toy, {R"(model.freeze=["0"])"}, 31, 11, {"keep_best=loss"});
  ASSERT_TRUE(trial.job.plan.layout.chunk(ChunkId(0)).frozen);
  RunSeeds(500, [&](int seed) { return FaultRun(trial, seed, seed % 4); }, {"rolled back to"});
}

TEST(FaultRun, SoDoesOneWithStalenessAndANarrowWire) {
  const ToyBackend toy;
  const Trial stale(toy, {"staleness=1", "optimizer.clip_grad_norm=0.5", "optimizer.catch_up=true"},
                    31, 11);
  const Trial narrow(toy, {"wire=bf16"}, 31, 11);
  const Trial both(toy, {"wire=bf16", "staleness=4", R"(model.freeze=["0"])"}, 31, 11,
                   {"sweep={grid: {seed: [1, 2, 3]}, halving: {}, rank_by: loss}"});
  const std::array trials = {&stale, &narrow, &both};
  RunSeeds(1500, [&](int seed) { return FaultRun(*trials[seed % 3], seed, seed % 4); },
           {"rolled back to", "resuming from"});
}

TEST(FaultRun, SoDoesOneWithEmbeddingTables) {
  const ToyBackend toy;
  const ToyBackend spoilt(0, Step(4));
  const CpuBackend cpu;
  const Trial plain(toy, WithEmbeddings({}), 31, 11);
  const Trial clipped(spoilt,
                      WithEmbeddings({"on_nonfinite=skip", "wire=bf16",
                                      "optimizer={kind: rowwise_adagrad, clip_grad_norm: 0.5}"}),
                      31, 11);
  const Trial real(cpu, WithEmbeddings({"checkpoint_every={steps: 2}"}), 31, 11);
  ASSERT_EQ(plain.job.plan.layout.embeddings().size(), 2);
  const std::array trials = {&plain, &clipped, &real};
  RunSeeds(
      600, [&](int seed) { return FaultRun(*trials[seed % 3], seed, seed % 4); },
      {"rolled back to", "resuming from", "is overdue", "skipped step 5", "exported version 7."});
}

TEST(FaultRun, SoDoesOneThatAProgramRegisters) {
  const ToyBackend toy;
  Trial trial(toy, {}, 31, 11);
  trial.job = AsProgram(trial.job);
  trial.last.metrics = Undisturbed(trial.job, toy).metrics;  // A program counts its own accuracy.
  RunSeeds(1000, [&](int seed) { return FaultRun(trial, seed, seed % 4); },
           {"rolled back to", "as the main lane", "stopped before a program"});
}

TEST(FaultRun, SoDoesOneWithIntervalsAPlateauAndAnAverage) {
  const ToyBackend toy;
  const std::vector<std::string> recipe = {
      "eval_every={steps: 2}", "log_every=5", "checkpoint_every={steps: 4}", "ema={decay: 0.7}",
      "optimizer.schedule={kind: plateau, factor: 0.5, patience: 0}"};
  const Trial plain(toy, recipe, 31, 13);
  const Trial sweep(toy, recipe, 31, 13, {"patience=2", "sweep={grid: {seed: [1, 2, 3]}}"});
  ASSERT_NE(plain.last.ema, plain.last.model);
  ASSERT_FALSE(plain.last.ema.empty());
  RunSeeds(600, [&](int seed) { return FaultRun(plain, seed, seed % 4); },
           {"rolled back to", "the learning rate falls"});
  const Trial stale(toy, {"staleness=2", "ema={}", "wire=bf16", R"(model.freeze=["0"])"}, 31, 8);
  RunSeeds(300, [&](int seed) { return FaultRun(seed % 3 == 0 ? sweep : stale, seed, seed % 4); },
           {"rolled back to", "patience has run out"});
}

TEST(FaultRun, SoDoesAProgramWhoseHooksSetTheRateAndStopIt) {
  const ToyBackend toy;
  Trial trial(toy, {}, 31, 0);
  trial.job = AsProgram(SmallJob({"steps=40", "eval_every={steps: 10}", "ema={decay: 0.5}"}),
                        {.hook_every = 4});
  trial.after.clear();
  trial.last = Undisturbed(trial.job, toy);
  ASSERT_THAT(trial.last.metrics, Mentions(R"("outputs":10.0)"));
  RunSeeds(600, [&](int seed) { return FaultRun(trial, seed, seed % 4); },
           {"rolled back to", "as the main lane", "hooks may run again"});
}

TEST(FaultRun, SoDoesAProgramOfThreeJobs) {
  const ToyBackend toy;
  Trial trial(toy, {}, 31, 0);
  trial.job = AsProgram(SmallJob({"steps=2", "ema={}"}), {.may_continue = true});
  trial.later_stages = {
      AsProgram(SmallJob({"steps=4", "seed=2"}), {.hook_every = 2, .may_continue = true}),
      AsProgram(SmallJob({"steps=3", R"(model.freeze=["0"])"}), {.may_continue = true})};
  trial.after.clear();
  trial.last = Undisturbed(trial.job, toy, trial.later_stages);
  ASSERT_NE(trial.last.later_stages[0].model, trial.last.later_stages[1].model);
  RunSeeds(600, [&](int seed) { return FaultRun(trial, seed, seed % 4); },
           {"rolled back to", "stopped after a job was done"});
}

TEST(FaultRun, SoDoesOneWithRealArithmetic) {
  const CpuBackend cpu;
  const Trial trial(cpu, {}, 31, 11);
  RunSeeds(300, [&](int seed) { return FaultRun(trial, seed, 1 + seed % 5); }, {"rolled back to"});
}

TEST(FaultRun, SoDoesOneWith256Workers) {
  const ToyBackend toy;
  const Trial trial(toy, {"batch={global: 256, slice: 1}"}, 600, 4);
  RunSeeds(10, [&](int seed) { return FaultRun(trial, seed, 256); }, {"rolled back to"});
}

// What a loss of power does to a disk follows the names on it.
TEST(FaultRun, NoFileIsNamedByTheRealClock) {
  const ToyBackend toy;
  const PreparedJob job = SmallJob({"steps=3"});
  Cluster cluster(job, toy, 1, {});
  cluster.RunFor(absl::Seconds(100));
  cluster.StartServers();
  cluster.StartWorker();
  ASSERT_TRUE(cluster.RunUntil([&] { return cluster.Done(); }));
  EXPECT_THAT(*cluster.disk(0).List(Cluster::kOut),
              ::testing::Contains("events.out.tfevents.100.tally"));
}

TEST(FaultRun, ASeedReplaysExactly) {
  const ToyBackend toy;
  const Trial trial(toy, {}, 31, 11);
  for (int seed = 1; seed <= 50; ++seed) {
    FaultRun first(trial, seed, 3);
    FaultRun second(trial, seed, 3);
    ASSERT_EQ(first.Run(), second.Run());
    ASSERT_EQ(first.log(), second.log());
  }
}

}  // namespace
}  // namespace tally::simulator
