#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/table/table.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

struct FittedTable {
  proto::Preprocessing preprocessing;
  std::vector<std::string> notes;  // For people: how each column is read.
};

// Decides how to read each column of a job's training table. Means and categories are those of the
// rows that are not held out.
absl::StatusOr<FittedTable> FitTable(const Table& table, const proto::Job& job);

}  // namespace tally
