#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "absl/time/time.h"
#include "common/protocol/machine.h"
#include "server/store/program_result.h"
#include "server/store/run_store.h"

namespace tally {

// Sends an attached program's workers what a job that is done has left in its folder: any averaged
// weights, the model, the result, and End. Each gets a piece only when the one before has left.
class Deliveries {
 public:
  explicit Deliveries(Outbox& out) : out_(out) {}

  // Keeps a reference to `store`.
  void Start(LinkId worker, RunStore& store, ProgramResult result);
  // For a worker whose program is still at one of the jobs before the present one.
  void CatchUp(LinkId worker, RunStore& first_stage, const proto::Hello& hello);
  void Forget(LinkId worker) { workers_.erase(worker); }

  // Whether the link is theirs, and has not gone down yet.
  bool Has(LinkId worker) const { return workers_.contains(worker); }
  absl::Time last_sent_at() const { return last_sent_at_; }

 private:
  struct Transfer {
    LinkId worker;
    RunStore* store;
    proto::Result result;
    bool ema;                             // The file that it is at.
    std::optional<int64_t> tensor_bytes;  // As in ProgramResult.
    int64_t header_bytes = 0;
    int64_t offset = 0;
  };

  void Read(Transfer transfer);
  void Send(Transfer transfer, RunStore::ModelPiece piece);

  Outbox& out_;
  std::set<LinkId> workers_;
  absl::Time last_sent_at_ = absl::InfinitePast();
};

}  // namespace tally
