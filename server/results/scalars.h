#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/base/json.h"

namespace tally {

// The figures in a line of metrics.jsonl, under names such as "train/loss" and "eval/ema/accuracy".
std::vector<std::pair<std::string, double>> ScalarsOf(const Json& line);

}  // namespace tally
