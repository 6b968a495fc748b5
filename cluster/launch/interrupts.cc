#include "cluster/launch/interrupts.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace tally {
namespace {

std::atomic<int> caught = 0;

void Note(int signal) {
  if (signal == SIGINT) std::signal(SIGINT, DieOf);
  // The same Ctrl-C may have ended whatever reads this process's output.
  std::signal(SIGPIPE, SIG_IGN);
  int none = 0;
  caught.compare_exchange_strong(none, signal);
}

void HandleInterrupts(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

void DieOfInterrupts() { HandleInterrupts(DieOf); }
void CatchInterrupts() { HandleInterrupts(Note); }

std::optional<int> CaughtInterrupt() {
  const int signal = caught;
  return signal == 0 ? std::nullopt : std::optional(signal);
}

void DieOf(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only;  // Within its handler, it is blocked.
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  _exit(128 + signal);  // The first process of a container survives that.
}

}  // namespace tally
