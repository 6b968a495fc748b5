#include "server/results/step_time.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tally {

proto::StepTime ExplainStep(proto::StepTime worker, double apply_seconds) {
  proto::StepTime time = std::move(worker);
  // Servers compute while chunks come and go, so their time is part of the worker's wait.
  const double idle = time.push() + time.wait();
  time.set_apply(std::min(apply_seconds, idle));
  const double rest = idle > 0 ? 1 - time.apply() / idle : 0;
  time.set_push(rest * time.push());
  time.set_wait(rest * time.wait());

  struct Cause {
    double seconds;
    const char* name;
    const char* remedy;
  };
  const std::array<Cause, 4> causes = {{
      {time.compute(), "compute", "add lanes or workers, up to one for each slice"},
      {time.data(), "data", "augment less, or give workers more cores or a faster disk"},
      {time.push() + time.wait(), "network",
       "raise batch.global, add servers, or set 'wire: bf16', 'staleness: 1' and "
       "'optimizer.catch_up: true'"},
      {time.apply(), "apply", "raise batch.global, or add servers"},
  }};
  const Cause& worst = *std::ranges::max_element(causes, {}, &Cause::seconds);
  time.set_bottleneck(worst.name);
  time.set_remedy(worst.remedy);
  return time;
}

}  // namespace tally
