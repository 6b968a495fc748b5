#include "cluster/launch/launcher.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "cluster/launch/children.h"
#include "cluster/launch/interrupts.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/storage/buckets.h"
#include "common/storage/location.h"
#include "data/files/cache.h"
#include "server/leases/lease_files.h"
#include "server/store/checkpoint_files.h"
#include "server/store/run_folder.h"
#include "server/store/run_store.h"
#include "server/store/stage_folders.h"

namespace tally {
namespace {

using Arguments = std::vector<std::string>;

constexpr const char* kFirstServer = "server-0";
constexpr int kWrongInput = 2;
constexpr absl::Duration kPollEvery = absl::Milliseconds(10);

// When a job ends, every daemon exits, and server 0 is the one to say why.
constexpr absl::Duration kGrace = absl::Seconds(2);

constexpr absl::Duration kPatienceAfterPrograms = absl::Seconds(20);
// A daemon that dies so often before the job reaches another checkpoint will go on doing so.
constexpr int kMostDeaths = 5;

// A message of several lines has the later ones indented.
std::string LastMessage(std::string_view log) {
  size_t start = log.rfind('\n');
  while (start != std::string_view::npos && start > 0 && log[start + 1] == ' ')
    start = log.rfind('\n', start - 1);
  return absl::StrReplaceAll(log.substr(start + 1), {{"\n  ", "\n"}});
}

class Launcher {
 public:
  Launcher(const LocalCluster& cluster, Path logs, Reporter& reporter)
      : cluster_(cluster), logs_(std::move(logs)), reporter_(reporter), folder_(cluster.out) {}

  absl::StatusOr<int> Run() {
    // The address in the folder will not do: it may be that of another job.
    std::array<int, 2> pipe{};
    if (pipe2(pipe.data(), O_NONBLOCK) != 0) return FileError("open", "a pipe");
    const absl::Cleanup close_pipe = [&] { std::ranges::for_each(pipe, close); };
    daemons_[kFirstServer] = {
        ServerArguments(0, "127.0.0.1:0", {absl::StrCat("--address-pipe=", pipe[1])})};

    for (; !exit_code_; absl::SleepFor(kPollEvery)) {
      if (CaughtInterrupt()) Stop(absl::OkStatus());
      if (std::array<char, 64> address{}; read(pipe[0], address.data(), address.size() - 1) > 0) {
        PlanDaemons(address.data());
      }
      while (const std::optional<Children::Exit> exit = children_.Reap()) OnExit(*exit);
      if (!stopping_ && !exit_code_) RETURN_IF_ERROR(StartThoseDue());
      // A server 0 that was down as the programs ended has not heard of that.
      if (!exit_code_ && absl::Now() > programs_ended_at_ + kPatienceAfterPrograms) exit_code_ = 0;
    }
    if (cluster_.has_program && exit_code_ == 0 && !stopping_) return AwaitPrograms();
    const absl::Time deadline = absl::Now() + (stopping_ ? absl::ZeroDuration() : kGrace);
    while (!children_.empty() && absl::Now() < deadline) {
      if (!children_.Reap()) absl::SleepFor(kPollEvery);
    }
    RETURN_IF_ERROR(failure_);
    return *exit_code_;
  }

 private:
  struct Daemon {
    Arguments arguments;
    std::optional<absl::Time> start_at = absl::InfinitePast();  // Unless it runs, or is done.
    absl::Status last_death;
    int deaths = 0;                       // Since the job reached `checkpoint`.
    std::pair<Path, int64_t> checkpoint;  // Its folder and its step.
  };

  absl::StatusOr<int> AwaitPrograms() {
    // Its program may have been the one to save the results.
    if (death_after_job_ && death_after_job_->first == StageFolders::LastIn(cluster_.out)) {
      failure_.Update(death_after_job_->second);
    } else if (death_after_job_) {
      reporter_.Log(absl::StrCat("warning: a worker was lost after the job in ",
                                 death_after_job_->first.string(),
                                 "; if what the program saves there is missing, run it again"));
    }
    // A worker that has the job's model ignores this. Any other has missed the end.
    for (const auto& [name, unused] : daemons_) children_.Terminate(name);
    while (!children_.empty()) {
      if (CaughtInterrupt()) return absl::CancelledError("interrupted");
      const std::optional<Children::Exit> exit = children_.Reap();
      if (!exit) {
        absl::SleepFor(kPollEvery);
      } else if (exit->name.starts_with("worker") && exit->status != 0 && exit->status != SIGTERM) {
        failure_.Update(Cause(*exit));
      }
    }
    RETURN_IF_ERROR(failure_);
    return 0;
  }

  Path LogOf(const std::string& name) const { return logs_ / (name + ".log"); }

  Arguments ServerArguments(int shard, const std::string& first_address, Arguments more) const {
    Arguments addresses(cluster_.servers, "127.0.0.1:0");
    addresses[0] = first_address;
    more.insert(more.begin(), {"server", "--shard", absl::StrCat(shard), "--cluster",
                               absl::StrJoin(addresses, ",")});
    return more;
  }

  void PlanDaemons(const std::string& address) {
    has_folder_ = !IsInBucket(cluster_.out) && folder_.MakeFolder(cluster_.out).ok();
    Arguments token;
    // Where there are leases, a token that the user has given is not stored.
    if (!cluster_.has_token || !LeaseFiles::AreUsedIn(cluster_.out))
      token.push_back("--token-file=" + RunFolder::TokenPath(cluster_.out).string());
    daemons_[kFirstServer].arguments = ServerArguments(0, address, token);
    for (int shard = 1; shard < cluster_.servers; ++shard)
      daemons_[absl::StrCat("server-", shard)] = {ServerArguments(shard, address, token)};
    int number = 0;
    for (Arguments worker : cluster_.worker_arguments) {
      worker.insert(worker.begin(), token.begin(), token.end());
      worker.insert(worker.begin(), {"worker", "--join", address});
      daemons_[absl::StrCat("worker-", ++number)] = {std::move(worker)};
    }
  }

  absl::Status StartThoseDue() {
    for (auto& [name, daemon] : daemons_) {
      if (!daemon.start_at || *daemon.start_at > absl::Now()) continue;
      daemon.start_at.reset();
      if (absl::IsInvalidArgument(daemon.last_death)) {
        Stop(daemon.last_death);
      } else if (has_folder_ && folder_.Whereabouts() != cluster_.out) {
        Stop(absl::AbortedError(absl::StrCat(
            "cannot start ", name, ", since ", cluster_.out.string(),
            " has been moved or deleted; to resume the job, give its new name as --out")));
      } else if (daemon.deaths >= kMostDeaths) {
        Stop(absl::AbortedError(absl::StrCat(
            "gave up on ", name, ", which died ", kMostDeaths,
            " times without the job reaching a checkpoint: ", daemon.last_death.message())));
      } else {
        RETURN_IF_ERROR(Start(name, daemon));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Start(const std::string& name, const Daemon& daemon) {
    const bool is_first = daemon.last_death.ok();
    if (!is_first) reporter_.Log(absl::StrCat(daemon.last_death.message(), "; starting it again"));
    Arguments arguments = daemon.arguments;
    arguments.emplace_back(kLauncherFlag);
    arguments.insert(arguments.end(), cluster_.command_line.begin(), cluster_.command_line.end());
    if (name == kFirstServer) return children_.Spawn(name, arguments, nullptr);
    RETURN_IF_ERROR(MakeFolder(logs_));
    ASSIGN_OR_RETURN(const File log,
                     File::Open(LogOf(name), O_WRONLY | O_CREAT | (is_first ? O_TRUNC : O_APPEND)));
    return children_.Spawn(name, arguments, &log);
  }

  void OnExit(const Children::Exit& exit) {
    const bool was_killed = WIFSIGNALED(exit.status);
    if (exit.name == kFirstServer && (stopping_ || !was_killed)) {
      exit_code_ = was_killed ? 1 : WEXITSTATUS(exit.status);
      return;
    }
    const bool ran_program = cluster_.has_program && exit.name.starts_with("worker");
    if (exit.status == 0) {
      if (ran_program && ++ended_programs_ == cluster_.worker_arguments.size())
        programs_ended_at_ = absl::Now();
      return;
    }
    const Path folder = StageFolders::LastIn(cluster_.out);
    if (ran_program && IsDone(RunFolder::ReadOutcome(folder)))
      death_after_job_ = {folder, Cause(exit)};
    Daemon& daemon = daemons_[exit.name];
    const std::pair checkpoint(folder, NewestCheckpoint(folder));
    daemon.deaths =
        std::exchange(daemon.checkpoint, checkpoint) == checkpoint ? daemon.deaths + 1 : 1;
    daemon.last_death = Cause(exit);
    daemon.start_at = absl::Now() + (was_killed ? absl::ZeroDuration() : kGrace);
  }

  absl::Status Cause(const Children::Exit& exit) const {
    if (WIFSIGNALED(exit.status)) {
      return absl::AbortedError(absl::StrCat(exit.name, " was ended by a signal (",
                                             strsignal(WTERMSIG(exit.status)), ")"));
    }
    const std::string log = ReadFile(LogOf(exit.name)).value_or("");
    const std::string_view text = absl::StripTrailingAsciiWhitespace(log);
    const std::string message = absl::StrCat(exit.name, " failed; ", LogOf(exit.name).string(),
                                             " ends: ", LastMessage(text));
    return WEXITSTATUS(exit.status) == kWrongInput ? InputError(message)
                                                   : absl::AbortedError(message);
  }

  static int64_t NewestCheckpoint(const Path& folder) {
    const auto found = CheckpointFiles(FileSystemOf(folder), folder).Find();
    return found.ok() && !found->manifests.empty() ? found->manifests.back().id().version() : 0;
  }

  void Stop(const absl::Status& failure) {
    if (std::exchange(stopping_, true)) return;
    failure_ = failure;
    if (!children_.Terminate(kFirstServer)) exit_code_ = 1;
  }

  const LocalCluster& cluster_;
  const Path logs_;
  Reporter& reporter_;
  HeldFolder folder_;
  bool has_folder_ = false;  // Server 0 has made it.
  Children children_;
  std::map<std::string, Daemon> daemons_;

  bool stopping_ = false;
  absl::Status failure_;
  std::optional<int> exit_code_;
  size_t ended_programs_ = 0;
  absl::Time programs_ended_at_ = absl::InfiniteFuture();
  // The latest death of a worker while its program ran on after a job, with that job's folder.
  std::optional<std::pair<Path, absl::Status>> death_after_job_;
};

}  // namespace

absl::StatusOr<int> RunLocalCluster(const LocalCluster& cluster, Reporter& reporter) {
  CatchInterrupts();
  Path logs = cluster.out / "logs";
  if (IsInBucket(cluster.out)) {
    ASSIGN_OR_RETURN(logs, CacheFolder(Path("logs") / Sha256(cluster.out.native()).substr(0, 16)));
  }
  return Launcher(cluster, logs, reporter).Run();
}

}  // namespace tally
