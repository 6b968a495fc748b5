#include "worker/attached/group_killer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace tally::attached {

GroupKiller::GroupKiller() {
  if (pipe2(ends_.data(), O_CLOEXEC) != 0) ends_ = {-1, -1};
}

GroupKiller::~GroupKiller() { std::ranges::for_each(ends_, close); }

// When one end of a pipe closes, the owner of the other gets the signal that it has asked for.
// Both ends ask, since a process that dies closes them in any order.
void GroupKiller::Tie(pid_t group) const {
  for (const int end : ends_) {
    fcntl(end, F_SETOWN, -group);
    fcntl(end, F_SETSIG, SIGKILL);
    fcntl(end, F_SETFL, O_ASYNC);
  }
}

}  // namespace tally::attached
