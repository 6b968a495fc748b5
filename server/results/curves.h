#pragma once

#include "proto/status.pb.h"
#include "server/results/run_history.h"

namespace tally {

// However long the run, it parses a bounded number of lines.
proto::Curve CurveOf(const History& history);

// Fills in `status.curves`.
void AddCurves(const RunHistory& history, proto::JobStatus& status);

}  // namespace tally
