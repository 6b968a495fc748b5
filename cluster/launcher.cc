#include "cluster/launcher.h"

#include <fcntl.h>
#include <sys/prctl.h>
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
#include "absl/time/clock.h"
#include "common/errors.h"

namespace tally {
namespace {

using Arguments = std::vector<std::string>;

// When a job fails, every daemon exits, and server 0 is the one to say why.
constexpr absl::Duration kGrace = absl::Seconds(2);

// Child processes, which die with this one.
class Children {
 public:
  struct Exit {
    std::string name;
    int status;  // As waitpid gives it.
  };

  // Signals are blocked, and taken in Wait, so that children are reaped before this process ends.
  Children() {
    sigemptyset(&signals_);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler != SIG_IGN || signal != SIGHUP) {
        sigaddset(&signals_, signal);  // For nohup.
      }
    }
    std::signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals_, &original_mask_);
  }

  ~Children() {
    KillAll();
    sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
  }

  bool empty() const { return names_.empty(); }

  // Without `log`, the child shares this process's output.
  absl::Status Spawn(const std::string& name, Arguments arguments, const File* log) {
    const Path program = std::filesystem::read_symlink("/proc/self/exe");
    arguments.insert(arguments.begin(), program.string());
    std::vector<char*> argv;
    for (std::string& argument : arguments) argv.push_back(argument.data());
    argv.push_back(nullptr);

    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) return FileError("start", program);
    if (child > 0) {
      names_[child] = name;
      return absl::OkStatus();
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
    if (log != nullptr) {
      dup2(log->descriptor(), STDOUT_FILENO);
      dup2(log->descriptor(), STDERR_FILENO);
    }
    execv(argv[0], argv.data());
    _exit(127);
  }

  // The next child to exit within `timeout`. On Ctrl-C, ends them all and then this process.
  std::optional<Exit> Wait(absl::Duration timeout) {
    const absl::Time deadline = absl::Now() + timeout;
    for (absl::Duration left; true;) {
      const timespec pause = absl::ToTimespec(std::min(left, absl::Hours(1)));
      if (const int signal = sigtimedwait(&signals_, nullptr, &pause);
          signal > 0 && signal != SIGCHLD) {
        DieOf(signal);
      }
      int status = 0;
      if (const auto child = names_.extract(waitpid(-1, &status, WNOHANG))) {
        return Exit{child.mapped(), status};
      }
      left = deadline - absl::Now();
      if (left <= absl::ZeroDuration()) return std::nullopt;
    }
  }

 private:
  void KillAll() {
    for (const auto& [child, name] : names_) kill(child, SIGKILL);
    for (const auto& [child, name] : std::exchange(names_, {})) waitpid(child, nullptr, 0);
  }

  [[noreturn]] void DieOf(int signal) {
    KillAll();
    std::signal(signal, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &signals_, nullptr);
    raise(signal);
    _exit(128 + signal);
  }

  sigset_t signals_{};
  sigset_t original_mask_{};
  std::map<pid_t, std::string> names_;
};

constexpr std::string_view kFirstServer = "server-0";

Path LogOf(const LocalCluster& cluster, const std::string& name) {
  return cluster.out / "logs" / (name + ".log");
}

Arguments ServerArguments(const LocalCluster& cluster, int shard,
                          const std::string& first_address) {
  Arguments addresses(cluster.servers, "127.0.0.1:0");
  if (shard > 0) addresses[0] = first_address;
  return {"server", "--shard", absl::StrCat(shard), "--cluster", absl::StrJoin(addresses, ",")};
}

absl::Status SpawnOthers(const LocalCluster& cluster, const std::string& address,
                         Children& children) {
  RETURN_IF_ERROR(MakeFolder(cluster.out / "logs"));
  const auto spawn = [&](const std::string& name, Arguments arguments) -> absl::Status {
    ASSIGN_OR_RETURN(const File log,
                     File::Open(LogOf(cluster, name), O_WRONLY | O_CREAT | O_TRUNC));
    return children.Spawn(name, std::move(arguments), &log);
  };
  for (int shard = 1; shard < cluster.servers; ++shard) {
    RETURN_IF_ERROR(
        spawn(absl::StrCat("server-", shard), ServerArguments(cluster, shard, address)));
  }
  for (int i = 1; i <= cluster.workers; ++i) {
    Arguments worker = cluster.worker_arguments[i - 1];
    worker.insert(worker.begin(), {"worker", "--join", address});
    RETURN_IF_ERROR(spawn(absl::StrCat("worker-", i), worker));
  }
  return absl::OkStatus();
}

absl::Status Failure(const LocalCluster& cluster, const Children::Exit& exit) {
  if (WIFSIGNALED(exit.status)) {
    return absl::AbortedError(absl::StrCat(exit.name, " was ended by a signal (",
                                           strsignal(WTERMSIG(exit.status)),
                                           "), so the job is stopped"));
  }
  const std::string log = ReadFile(LogOf(cluster, exit.name)).value_or("");
  const std::string_view text = absl::StripTrailingAsciiWhitespace(log);
  const std::string message =
      absl::StrCat(exit.name, " failed; ", LogOf(cluster, exit.name).string(),
                   " ends: ", text.substr(text.rfind('\n') + 1));
  return WEXITSTATUS(exit.status) == 2 ? InputError(message) : absl::AbortedError(message);
}

// Waits for server 0, or for the failure of another.
absl::StatusOr<Children::Exit> Supervise(const LocalCluster& cluster, Children& children) {
  absl::Status failure;
  while (const auto exit = children.Wait(failure.ok() ? absl::InfiniteDuration() : kGrace)) {
    if (exit->name == kFirstServer) return *exit;
    if (exit->status != 0) failure.Update(Failure(cluster, *exit));
  }
  return failure;
}

}  // namespace

absl::StatusOr<int> RunLocalCluster(const LocalCluster& cluster) {
  // The address in the folder will not do: it may be that of another job.
  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_NONBLOCK) != 0) return FileError("open", "a pipe");
  const absl::Cleanup close_pipe = [&] { std::ranges::for_each(pipe, close); };

  Children children;
  Arguments first = ServerArguments(cluster, 0, "");
  first.insert(first.end(),
               {"--out", cluster.out.string(), "--linger", "0", "--min-workers",
                absl::StrCat(cluster.workers), "--address-pipe", absl::StrCat(pipe[1])});
  first.insert(first.end(), cluster.job_arguments.begin(), cluster.job_arguments.end());
  RETURN_IF_ERROR(children.Spawn(std::string(kFirstServer), first, nullptr));

  std::optional<Children::Exit> exit;
  while (!(exit = children.Wait(absl::Milliseconds(10)))) {
    if (std::array<char, 64> address{}; read(pipe[0], address.data(), address.size() - 1) > 0) {
      RETURN_IF_ERROR(SpawnOthers(cluster, address.data(), children));
      ASSIGN_OR_RETURN(exit, Supervise(cluster, children));
      break;
    }
  }
  if (WIFSIGNALED(exit->status)) return Failure(cluster, *exit);
  while (!children.empty() && children.Wait(kGrace)) {
  }
  return WEXITSTATUS(exit->status);
}

}  // namespace tally
