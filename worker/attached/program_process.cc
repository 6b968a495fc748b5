#include "worker/attached/program_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace tally::attached {
namespace {

constexpr int kProtocol = 1;
constexpr int kPollMs = 50;
constexpr size_t kKeptErrors = 4 << 10;
constexpr size_t kMaxLine = 256 << 20;
// A program closes its socket a little before it has ended.
constexpr std::chrono::seconds kExitPatience{5};

std::vector<std::string> WithInherited(std::vector<std::string> variables) {
  const std::vector<std::string> own = variables;
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const std::string_view variable = *inherited;
    const auto replaces = [&](std::string_view other) {
      return other.starts_with(variable.substr(0, variable.find('=') + 1));
    };
    if (std::ranges::none_of(own, replaces)) variables.emplace_back(variable);
  }
  return variables;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

struct Descriptors {
  int socket;
  int memory;
  int output;  // If negative, /dev/null.
  int errors;
  int report;  // Gets errno if the program cannot be run.
};

// Runs between fork and exec, and so calls nothing that takes a lock.
[[noreturn]] void BecomeProgram(pid_t parent, const GroupKiller& killer, const Descriptors& given,
                                char** argv, char** envp) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  setpgid(0, 0);
  killer.Tie(getpid());
  for (const int signal : {SIGINT, SIGHUP, SIGPIPE, SIGTERM}) std::signal(signal, SIG_DFL);
  std::signal(SIGTTOU, SIG_IGN);  // To a terminal, it is in the background.
  const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  dup2(null, STDIN_FILENO);
  dup2(given.output < 0 ? null : given.output, STDOUT_FILENO);
  dup2(given.errors, STDERR_FILENO);
  for (const int kept : {given.socket, given.memory}) fcntl(kept, F_SETFD, 0);
  execvpe(argv[0], argv, envp);
  const int error = errno;
  _exit(write(given.report, &error, sizeof error) < 0 ? 1 : 127);
}

int AwaitDeath(pid_t child) {
  // Until it is reaped, its number cannot be another group's.
  siginfo_t unused;
  while (waitid(P_PID, child, &unused, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  kill(-child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ProgramProcess>> ProgramProcess::Start(const Launch& launch) {
  std::array sockets{-1, -1};
  std::array errors{-1, -1};
  std::array report{-1, -1};
  const absl::Cleanup close_theirs = [&] {
    std::ranges::for_each(std::array{sockets[1], errors[1], report[0], report[1]}, close);
  };
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0)
    return FileError("open", "a socket");
  auto process = std::make_unique<ProgramProcess>(sockets[0]);
  const int on = 1;
  setsockopt(sockets[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  if (!process->own_group_.ok() || !process->speakers_group_.ok() ||
      pipe2(report.data(), O_CLOEXEC) != 0 ||
      (!launch.output && pipe2(errors.data(), O_CLOEXEC) != 0)) {
    return FileError("open", "a pipe");
  }
  process->errors_ = errors[0];
  if (!launch.output) fcntl(errors[0], F_SETFL, O_NONBLOCK);

  std::vector<std::string> command = launch.command;
  std::vector<std::string> environment = launch.environment;
  environment.push_back(absl::StrFormat("TALLY_LANE=%d %d %d %d", kProtocol, sockets[1],
                                        launch.memory, launch.is_main));
  environment.push_back(absl::StrFormat("TALLY_AFTER_DOUBT=%d", launch.after_warning));
  environment = WithInherited(std::move(environment));
  std::vector<char*> argv = Pointers(command);
  std::vector<char*> envp = Pointers(environment);
  const std::array<int, 2> output = launch.output.value_or(std::array{-1, errors[1]});
  const Descriptors given{sockets[1], launch.memory, output[0], output[1], report[1]};

  // The kernel ends a child with the thread that has forked it, so each has a thread of its own.
  std::signal(SIGCHLD, SIG_DFL);
  std::promise<pid_t> forked;
  std::future<pid_t> pid = forked.get_future();
  process->exit_ =
      std::async(std::launch::async, [&, forked = std::move(forked), parent = getpid()]() mutable {
        const pid_t child = fork();
        if (child == 0) BecomeProgram(parent, process->own_group_, given, argv.data(), envp.data());
        forked.set_value(child < 0 ? -errno : child);
        return child < 0 ? 0 : AwaitDeath(child);
      });
  process->pid_ = pid.get();
  close(std::exchange(report[1], -1));
  int error = std::max(0, -process->pid_);
  if (error == 0 && read(report[0], &error, sizeof error) <= 0) return process;
  return InputError("cannot run ", Quoted(command[0]), ": ", std::strerror(error),
                    "; after '--', give a command as a shell would take it");
}

ProgramProcess::~ProgramProcess() {
  if (pid_ > 0 && !ended()) kill(pid_, SIGKILL);
  if (exit_.valid()) exit_.wait();
  close(socket_);
  if (errors_ >= 0) close(errors_);
}

bool ProgramProcess::ended() const {
  return exit_.valid() && exit_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

bool ProgramProcess::was_killed() const { return ended() && WIFSIGNALED(exit_.get()); }

absl::Status ProgramProcess::Await(int16_t events, Patience patience) {
  while (!patience.cancelled) {
    const bool had_ended = ended();
    std::array<pollfd, 2> watched{{{socket_, events}, {errors_, POLLIN}}};
    poll(watched.data(), watched.size(), had_ended ? 0 : kPollMs);
    if (watched[1].revents != 0) KeepErrors();
    if (watched[0].revents != 0) return absl::OkStatus();
    if (had_ended) return ExitStatus();  // Something that it has started keeps the socket open.
    if (absl::Now() > patience.deadline) return absl::DeadlineExceededError("it hangs");
  }
  return absl::CancelledError("interrupted");
}

void ProgramProcess::KeepErrors() {
  std::array<char, 16 << 10> text;
  const ssize_t size = read(errors_, text.data(), text.size());
  if (size == 0) close(std::exchange(errors_, -1));
  if (size <= 0) return;
  last_errors_.append(text.data(), size);
  if (last_errors_.size() > kKeptErrors) last_errors_.erase(0, last_errors_.size() - kKeptErrors);
}

absl::Status ProgramProcess::ExitStatus() {
  if (!exit_.valid() || exit_.wait_for(kExitPatience) != std::future_status::ready) {
    return absl::UnavailableError("it has closed its link to tally");
  }
  // A pipe holds 64 KiB.
  for (int i = 0; i < 4 && errors_ >= 0; ++i) KeepErrors();
  const int status = exit_.get();
  const std::string_view errors = absl::StripAsciiWhitespace(last_errors_);
  return absl::UnavailableError(absl::StrCat(
      WIFSIGNALED(status)
          ? absl::StrCat("it was ended by a signal (", strsignal(WTERMSIG(status)), ")")
          : absl::StrCat("it exited with ", WEXITSTATUS(status)),
      errors.empty() ? "" : ", having said:\n", errors));
}

absl::Status ProgramProcess::Send(std::string_view lines, Patience patience) {
  while (!lines.empty()) {
    const ssize_t sent = send(socket_, lines.data(), lines.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      lines.remove_prefix(sent);
    } else if (errno == EAGAIN || errno == EINTR) {
      RETURN_IF_ERROR(Await(POLLOUT, patience));
    } else {
      return ExitStatus();
    }
  }
  return absl::OkStatus();
}

ssize_t ProgramProcess::ReceiveInto(absl::Span<char> text) {
  iovec place{text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr message{.msg_iov = &place,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const ssize_t size = recvmsg(socket_, &message, MSG_CMSG_CLOEXEC);
  const cmsghdr* header = size > 0 && pid_ > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS) return size;
  ucred sender{};
  std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
  if (std::exchange(speaker_, sender.pid) == sender.pid) return size;
  if (const pid_t group = getpgid(speaker_); group > 0 && group != getpgrp())
    speakers_group_.Tie(group);
  return size;
}

absl::StatusOr<std::string> ProgramProcess::Receive(Patience patience) {
  size_t end = received_.find('\n');
  while (end == std::string::npos) {
    if (received_.size() > kMaxLine)
      return InputError("the program has sent a line of over ", Bytes(kMaxLine),
                        "; see docs/lanes.md");
    RETURN_IF_ERROR(Await(POLLIN, patience));
    std::array<char, 16 << 10> text;
    const ssize_t size = ReceiveInto(absl::MakeSpan(text));
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) return ExitStatus();
    received_.append(text.data(), size);
    end = received_.find('\n', received_.size() - size);
  }
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

absl::StatusOr<std::optional<std::string>> ProgramProcess::AwaitExit(Patience patience) {
  if (!exit_.valid()) return std::nullopt;
  absl::StatusOr<std::string> last_message = Receive(patience);
  if (last_message.ok()) return *std::move(last_message);
  if (!absl::IsUnavailable(last_message.status())) return last_message.status();
  while (exit_.wait_for(std::chrono::milliseconds(kPollMs)) != std::future_status::ready) {
    if (patience.cancelled) return absl::CancelledError("interrupted");
    if (errors_ >= 0) KeepErrors();
  }
  if (exit_.get() == 0) return std::nullopt;
  return ExitStatus();
}

}  // namespace tally::attached
