#pragma once

#include <string>

#include "proto/status.pb.h"

// A job's status, as text for people.
namespace tally {

// It is done, stopped or failed.
bool IsOver(const proto::JobStatus& status);

// "step 120/938, epoch 1/2, loss 0.4312, 5,210 examples/s, 0:21 left".
std::string ProgressLine(const proto::JobStatus& status);

// A bar and as much of the same as fits in `columns`.
std::string ProgressBar(const proto::JobStatus& status, int columns);

// Where a step's time goes, and what would shorten it.
std::string StepTimeLine(const proto::StepTime& time);

// A sweep's variants, best first, after an empty line. Nothing for any other job.
std::string RankingTable(const proto::JobStatus& status);

// What `tally status` prints.
std::string StatusReport(const proto::JobStatus& status);

}  // namespace tally
