#pragma once

#include <string>

#include "proto/preprocessing.pb.h"
#include "proto/status.pb.h"

// What `tally eval` prints.
namespace tally {

// For people: the figures, and then the confusion matrix.
std::string ScoresReport(const proto::EvaluationResult& result,
                         const proto::Preprocessing& preprocessing);

// The fields of the result, and `classes`, which names the matrix's rows and columns.
std::string ScoresJson(const proto::EvaluationResult& result,
                       const proto::Preprocessing& preprocessing);

}  // namespace tally
