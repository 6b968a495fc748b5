#pragma once

#include <sys/types.h>

#include <array>

namespace tally::attached {

// Has the kernel kill a process group when this object ends, or this process does, even by SIGKILL.
// PR_SET_PDEATHSIG reaches only a child, and that may be a shell that has started the real program.
class GroupKiller {
 public:
  GroupKiller();
  GroupKiller(const GroupKiller&) = delete;
  GroupKiller& operator=(const GroupKiller&) = delete;
  ~GroupKiller();

  // If not, errno says why.
  bool ok() const { return ends_[0] >= 0; }

  // In place of any earlier group. A child may call it between fork and exec.
  void Tie(pid_t group) const;

 private:
  std::array<int, 2> ends_{-1, -1};
};

}  // namespace tally::attached
