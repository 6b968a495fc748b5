#pragma once

#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/protocol/plan.h"
#include "proto/link.pb.h"
#include "server/results/event_log.h"

namespace tally {

// Whether the run will still repeat byte for byte: all its workers are of one arithmetic class, and
// none has sent a determinism warning.
class Reproducibility {
 public:
  // A job that has a checkpoint keeps that one's class, unless its first worker has a later version
  // of the arithmetic. Keeps references to `events` and `plan`.
  Reproducibility(EventLog& events, const Plan& plan, const proto::Manifest* checkpoint);

  // Refuses a worker whose results may differ if the job requires that, and otherwise warns of it.
  absl::Status Check(const std::string& worker, const proto::Ready& ready);
  // The same for any other reason. `remedy` starts with a verb.
  absl::Status Warn(const std::string& reason, std::string_view remedy = "");

  void Save(proto::Manifest& manifest) const;
  void Describe(proto::JobStatus& status) const;

 private:
  void ChangeTo(const proto::ArithmeticClass& later);

  EventLog& events_;
  const Plan& plan_;
  proto::ArithmeticClass arithmetic_;
  bool mixed_ = false;
  int64_t resumed_at_ = 0;
  int64_t changed_at_ = 0;  // See `arithmetic_changed_at` in proto/checkpoint.proto.
  bool has_had_worker_ = false;
  std::set<std::string> noted_;
};

}  // namespace tally
