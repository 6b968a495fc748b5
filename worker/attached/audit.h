// Computes a slice again, to see whether its result follows from the weights and the batch alone.

#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/numbers/batch.h"
#include "common/numbers/layout.h"
#include "worker/attached/driver.h"
#include "worker/attached/shared_memory.h"

namespace tally::attached {

// What the lanes of a worker need in order to check themselves.
struct Audits {
  SharedMemory& memory;
  const Layout& layout;
  Step end;
  DeterminismWarnings& warnings;  // Once there are any, a slice need not repeat.
  bool repeats;                   // As far as the start has shown.
};

// A slice with all that decides its result.
struct KeptSlice {
  Batch batch;
  Step step;
  int64_t slice = 0;
  LoopState state;
  SharedVector weights;               // Keeps its place from being used again.
  std::shared_ptr<RowsOfOrder> rows;  // Null without embedding tables.

  struct Result {
    Totals totals;
    std::unique_ptr<SharedVector> gradient;
    std::string digest;  // Of the loss, its weight and the gradients.
    proto::LaneMessage::Done audit;
  };
  absl::StatusOr<Result> Compute(Driver& driver, const Audits& audits, bool again = false) const;
};

// Whether two slices leave the same in the optimizer's settings, the loop's state and integers.
bool ChangeAlike(const Totals& one, const Totals& other);

// The refusal of a loop that keeps state outside the model. `audit` is the program's answer to that
// order.
absl::Status StateOutsideTheModel(const proto::LaneMessage::Done& audit, Step step);

// Has `engine` compute a slice from before again, ever more rarely and in the job's last step, and
// ends the job if the result is another. `first` is the first such slice, and keeps no gradient.
// Keeps references to `driver` and to those in `audits`.
std::unique_ptr<Engine> Audited(std::unique_ptr<Engine> engine, Driver& driver, Audits audits,
                                KeptSlice first, KeptSlice::Result result);

}  // namespace tally::attached
