#pragma once

#include <string>

#include "proto/status.pb.h"

namespace tally {

// The status in Prometheus's text format. docs/watching.md lists the metrics.
std::string PrometheusText(const proto::JobStatus& status);

}  // namespace tally
