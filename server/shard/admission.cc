#include "server/shard/admission.h"

#include <algorithm>

namespace tally {

void Admission::Forget(LinkId link) {
  // Room that it was given stays taken: some chunks of its node may have come.
  std::erase_if(waiting_, [&](const Request& request) { return request.link == link; });
}

std::vector<Admission::Request> Admission::Grant(int64_t first_missing) {
  const auto is_ahead = [&](Node node) { return node.lo > first_missing; };
  int64_t spare = spare_nodes_ - std::ranges::count_if(admitted_, is_ahead);
  std::vector<Request> granted;
  for (const Request& request : waiting_) {
    if (is_ahead(request.node) && !Admitted(request.node)) {
      if (spare <= 0) continue;
      --spare;
    }
    admitted_.insert(request.node);
    granted.push_back(request);
  }
  for (const Request& request : granted) waiting_.erase(request);
  return granted;
}

}  // namespace tally
