#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "common/base/ids.h"
#include "common/protocol/schedule.h"
#include "proto/plan.pb.h"

namespace tally {

// What happens at which version, besides the next step. It follows from the job alone.
class Intervals {
 public:
  Intervals(const proto::Plan& plan, const Schedule& schedule);

  bool Evaluates(Version version) const;
  bool RunsHooks(Version version) const;
  // Whether it has a checkpoint that is kept for good.
  bool KeepsCheckpoint(Version version) const;
  // The first version after this one at which any of those three happens, or else the last.
  Version NextPause(Version version) const;

  // The last version has a line of metrics.jsonl, and so has each multiple of one of these.
  const std::vector<int64_t>& line_every() const { return line_every_; }
  bool HasLine(Version version) const;

 private:
  Version end_;
  // Each is in steps. An empty one stands for never.
  std::vector<int64_t> eval_every_;
  std::vector<int64_t> hook_every_;
  std::vector<int64_t> checkpoint_every_;
  std::vector<int64_t> line_every_;
  bool hooks_follow_evaluations_;
};

// Version 0 is no multiple.
bool IsMultiple(Version version, absl::Span<const int64_t> of_any);

}  // namespace tally
