#include "cluster/launch/children.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace tally {

Children::Children() : program_(std::filesystem::read_symlink("/proc/self/exe")) {
  std::signal(SIGCHLD, SIG_DFL);
}

Children::~Children() {
  for (const auto& [child, name] : names_) kill(child, SIGKILL);
  for (const auto& [child, name] : names_) waitpid(child, nullptr, 0);
}

absl::Status Children::Spawn(const std::string& name, std::vector<std::string> arguments,
                             const File* log) {
  arguments.insert(arguments.begin(), program_.string());
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return FileError("start", program_);
  if (child > 0) {
    names_[child] = name;
    return absl::OkStatus();
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  for (const int signal : {SIGINT, SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
  std::signal(SIGTERM, SIG_DFL);
  if (log != nullptr) {
    dup2(log->descriptor(), STDOUT_FILENO);
    dup2(log->descriptor(), STDERR_FILENO);
  }
  execv(argv[0], argv.data());
  _exit(127);
}

bool Children::Terminate(const std::string& name) {
  const auto child =
      std::ranges::find_if(names_, [&](const auto& entry) { return entry.second == name; });
  return child != names_.end() && kill(child->first, SIGTERM) == 0;
}

std::optional<Children::Exit> Children::Reap() {
  int status = 0;
  const auto child = names_.extract(waitpid(-1, &status, WNOHANG));
  return child ? std::optional<Exit>({child.mapped(), status}) : std::nullopt;
}

}  // namespace tally
