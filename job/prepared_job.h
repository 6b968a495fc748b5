#pragma once

#include <string>
#include <vector>

#include "common/numbers/floats.h"
#include "common/numbers/layout.h"
#include "common/protocol/schedule.h"
#include "proto/plan.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// A job that is ready to run, as data: the coordinator knows nothing of layers or data files.
struct PreparedJob {
  proto::Plan plan;
  Layout layout;
  Schedule schedule;
  std::vector<Payload> first_weights;
  proto::Preprocessing preprocessing;
  std::vector<std::string> notes;  // For people: how the data and the first weights were read.
};

}  // namespace tally
