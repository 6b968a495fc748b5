#pragma once

#include <string>
#include <vector>

#include "proto/status.pb.h"

namespace tally {

// A sweep's variants as a table, best first, under a heading. Figures have so many digits.
std::vector<std::vector<std::string>> RankingRows(const proto::JobStatus& status, int digits);

std::string RankingCsv(const proto::JobStatus& status);

}  // namespace tally
