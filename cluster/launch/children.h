#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/base/files.h"

namespace tally {

// Child processes of this very program, by name. None outlives this process, however it ends. They
// ignore Ctrl-C and a hang-up, which reach a whole terminal, so that this process decides what then
// ends first.
class Children {
 public:
  struct Exit {
    std::string name;
    int status;  // As waitpid gives it.
  };

  Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  // Kills those that are left.
  ~Children();

  bool empty() const { return names_.empty(); }

  // Without `log`, the child shares this process's output.
  absl::Status Spawn(const std::string& name, std::vector<std::string> arguments, const File* log);
  // False if it does not run.
  bool Terminate(const std::string& name);
  // One that has ended, if there is any.
  std::optional<Exit> Reap();

 private:
  Path program_;
  std::map<pid_t, std::string> names_;
};

}  // namespace tally
