#pragma once

#include <string>

#include "cluster/host/trace.h"
#include "proto/status.pb.h"

namespace tally {

// Where a process says what it does. Any thread may call it.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual void Log(const std::string& line) = 0;
  // A few times a second, where the coordinator is.
  virtual void Progress(const proto::JobStatus& status) = 0;
  // If so, about one status a second has them.
  virtual bool wants_curves() const { return false; }
  // Null unless one is wanted.
  virtual Trace* trace() { return nullptr; }
};

}  // namespace tally
