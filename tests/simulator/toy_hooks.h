#pragma once

#include <functional>

#include "worker/workload.h"

namespace tally::simulator {

// Makes a job file's workload that of a program with hooks. They choose the learning rate from all
// that they are told, and stop the job at `last`. Slices carry that rate on, as a client's would.
// So a slice that begins without a decision, or hooks that miss an input, change the model.
void AddToyHooks(Workload& workload, Version last, std::function<void(Version)> on_call);

}  // namespace tally::simulator
