// Fuzzes the handlers of coordinator, shard and worker, in the middle of real jobs.

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "absl/strings/match.h"
#include "tests/simulator/cluster.h"
#include "tests/simulator/damage.h"
#include "tests/simulator/seeds.h"
#include "tests/simulator/toy_backend.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

// Between them, they use every kind of message.
const PreparedJob& JobFor(int seed) {
  static const auto* const jobs =
      new std::array{SmallJob({"steps=5"}),
                     SmallJob({"steps=5", "optimizer.clip_grad_norm=1", "keep_best=loss"}),
                     SmallJob({"steps=5", "wire=bf16", "staleness=1"}),
                     SmallJob({"steps=5", "sweep.grid={seed: [1, 2]}"}),
                     SmallJob(WithEmbeddings({"steps=5", "optimizer.clip_grad_norm=1"})),
                     AsProgram(SmallJob({"steps=5"})),
                     AsProgram(SmallJob({"steps=5", "ema={}"}), {.hook_every = 2})};
  return (*jobs)[seed % jobs->size()];
}

// A job in which one process has some of its messages damaged.
class Trial {
 public:
  explicit Trial(int seed)
      : cluster_(JobFor(seed), backend_, seed,
                 {.servers = 2,
                  .spare_bytes = seed % 2 == 0 ? 0 : 1 << 30,
                  .checkpoints = {.every = absl::Milliseconds(50)},
                  .patience = absl::Minutes(1)}) {
    cluster_.on_new_process = [](World::Process& process) {
      process.compute_time = absl::Milliseconds(200);
    };
    cluster_.StartServers();
    cluster_.StartWorker(2);
  }

  Cluster& cluster() { return cluster_; }

  // Each kind of message has the same chance, however seldom it is sent.
  void DamageFrom(const World::Process& culprit) {
    cluster_.world().tamper = [this, &culprit](const World::Process& sender, Message& message) {
      if (&sender != &culprit) return;
      Dice& dice = cluster_.dice();
      const int sent = ++sent_[message.header.kind_case()];
      if (!dice.OneIn(int64_t{6} * sent) || damaged_ == 3) return;
      ++damaged_;
      Damage(message, dice);
      cluster_.world().Log(sender.name,
                           "sends " + message.header.ShortDebugString().substr(0, 300));
    };
  }

  // Clients ask all the while.
  void Run() {
    proto::Header request;
    request.mutable_export_request();
    const auto has_ended = [&] { return cluster_.servers()[0].process->outcome.has_value(); };
    for (int round = 0; round < 20 && !cluster_.RunUntil(has_ended, absl::Milliseconds(500));
         ++round) {
      cluster_.Status();
      cluster_.Ask(request);
    }
    cluster_.RunUntil(has_ended, absl::Minutes(2));
    // A decision that is lost is asked of another worker after half an hour.
    if (!has_ended() && absl::StrContains(cluster_.Status().waiting_for(), "hooks")) {
      cluster_.RunUntil(has_ended, absl::Minutes(35));
    }
  }

 private:
  const ToyBackend backend_;
  Cluster cluster_;
  std::map<int, int> sent_;
  int damaged_ = 0;
};

// Damage may leave a message that is well-formed, and so is believed: that the job is to stop, or
// has failed; that a new folder has lost its run; that a program's slices disagree; that the
// program to be registered is another.
bool WasMisled(Cluster& cluster) {
  const auto is_logged = [&](const char* text) {
    return absl::StrContains(cluster.world().log(), text);
  };
  return (cluster.servers()[0].process->outcome &&
          (is_logged(" stop_request {") || is_logged(" end {") ||
           is_logged("part way through a run") || is_logged("lacks the one before") ||
           is_logged("leave different values"))) ||
         is_logged("w1: exits: INVALID_ARGUMENT: beside the job") ||
         is_logged("w1: exits: INVALID_ARGUMENT: this worker's program");
}

TEST(Handlers, AJobOutlivesAWorkerWhoseMessagesAreDamaged) {
  const Seeds seeds("//tests/simulator:handlers_test", 3000);
  int refusals = 0;
  for (int seed = seeds.first(); seed <= seeds.last(); ++seed) {
    const std::string& hint = seeds.Begin(seed);
    Trial trial(seed);
    Cluster& cluster = trial.cluster();
    trial.DamageFrom(cluster.StartWorker());
    trial.Run();
    const std::string& log = cluster.world().log();
    EXPECT_TRUE(cluster.Done() || WasMisled(cluster)) << log << hint;
    refusals += absl::StrContains(log, "refused a peer: malformed") ? 1 : 0;
  }
  EXPECT_GE(refusals, (seeds.last() - seeds.first()) / 10);
}

TEST(Handlers, NothingThatAServerSendsCrashesAPeer) {
  const Seeds seeds("//tests/simulator:handlers_test", 3000);
  int refusals = 0;
  for (int seed = seeds.first(); seed <= seeds.last(); ++seed) {
    seeds.Begin(seed);
    Trial trial(seed);
    Cluster& cluster = trial.cluster();
    trial.DamageFrom(*cluster.servers()[cluster.dice().Below(2)].process);
    trial.Run();
    refusals += absl::StrContains(cluster.world().log(), "malformed message") ? 1 : 0;
  }
  EXPECT_GE(refusals, (seeds.last() - seeds.first()) / 10);
}

TEST(Handlers, AWorkerRunsNoProgramThatAServerNames) {
  const Path witness = TestFolder() / "ran";
  Trial trial(0);
  Cluster& cluster = trial.cluster();
  cluster.world().tamper = [&](const World::Process& /*sender*/, Message& message) {
    if (!message.header.has_welcome()) return;
    message.header.mutable_welcome()->mutable_plan()->mutable_job()->set_program("touch " +
                                                                                 witness.string());
  };
  const World::Process& worker = *cluster.workers()[0];
  ASSERT_TRUE(cluster.RunUntil([&] { return worker.outcome.has_value(); }));
  EXPECT_THAT(worker.outcome->message(),
              Mentions("a worker runs only the program on its own command line"));
  EXPECT_FALSE(Exists(witness));
}

}  // namespace
}  // namespace tally::simulator
