#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "worker/attached/group_killer.h"

namespace tally::attached {

// One process of an attached program, and the lines that pass to and from it. It is the leader of a
// group, so Ctrl-C does not reach it, and whatever it has started ends with it. None of that
// outlives this process.
class ProgramProcess {
 public:
  struct Launch {
    std::vector<std::string> command;
    std::vector<std::string> environment;  // "NAME=VALUE", in place of the variable of that name.
    int memory = -1;                       // The descriptor of the shared file.
    bool is_main = false;
    bool after_warning = false;  // An earlier process has failed with a warning.
    // Where its output and its errors go. Without these, only the end of its errors is kept.
    std::optional<std::array<int, 2>> output;
  };

  static absl::StatusOr<std::unique_ptr<ProgramProcess>> Start(const Launch& launch);
  // For a program that has started this process, and not the other way round.
  explicit ProgramProcess(int socket) : socket_(socket) {}
  ProgramProcess(const ProgramProcess&) = delete;
  ProgramProcess& operator=(const ProgramProcess&) = delete;
  // Kills it, and returns once it is dead.
  ~ProgramProcess();

  // These fail as Unavailable, saying how, if the process has ended; as DeadlineExceeded; or as
  // Cancelled once `cancelled` is set.
  struct Patience {
    absl::Time deadline;
    const std::atomic<bool>& cancelled;
  };
  absl::Status Send(std::string_view lines, Patience patience);
  absl::StatusOr<std::string> Receive(Patience patience);
  // OK if it ends with 0. A message that comes first is returned instead.
  absl::StatusOr<std::optional<std::string>> AwaitExit(Patience patience);

  // Once it has ended.
  bool was_killed() const;

 private:
  // Returns once the socket is ready for `events`, or has been closed.
  absl::Status Await(int16_t events, Patience patience);
  // As recv does. It also learns who speaks.
  ssize_t ReceiveInto(absl::Span<char> text);
  bool ended() const;
  void KeepErrors();
  // For a process whose socket has closed.
  absl::Status ExitStatus();

  const int socket_;
  int errors_ = -1;  // A pipe, unless its errors are shown.
  pid_t pid_ = 0;
  GroupKiller own_group_;
  GroupKiller speakers_group_;  // A wrapper such as `timeout` moves the program to another.
  pid_t speaker_ = 0;
  std::shared_future<int> exit_;  // As waitpid gives it.
  std::string received_;
  std::string last_errors_;
};

}  // namespace tally::attached
