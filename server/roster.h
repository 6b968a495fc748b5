#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/machine.h"
#include "common/schedule.h"

namespace tally {

// The coordinator's view of the workers: who has joined, and who holds which slices.
class Roster {
 public:
  struct PendingEvaluation {
    Version version;
    int64_t slices;
  };

  Roster(Outbox& out, Schedule schedule) : out_(out), schedule_(schedule) {}

  bool Has(LinkId link) const { return ids_.contains(link); }
  int ready() const;
  bool reproducible() const { return reproducible_; }

  absl::Status OnHello(LinkId link, const proto::Hello::Worker& hello);
  absl::Status OnReady(LinkId link, const proto::Ready& ready);
  // Returns the worker's description if it had been ready.
  std::optional<std::string> Remove(LinkId link);
  void Credit(WorkerId worker, int64_t slices);

  // Sends `welcome`, with the worker's id, to those who have not had it.
  void Welcome(const proto::Welcome& welcome);

  // Deals all slices anew if the workers or the evaluation have changed since the last time.
  // `step` is the oldest that may be unfinished.
  void Lease(Step step, std::optional<PendingEvaluation> evaluation);

  void Describe(proto::JobStatus& status) const;

 private:
  struct Worker {
    std::string name;
    std::optional<LinkId> link;
    bool welcomed = false;
    bool ready = false;
    int lanes = 0;
    int64_t share = 0;
    int64_t slices = 0;
  };

  Outbox& out_;
  Schedule schedule_;
  std::map<WorkerId, Worker> workers_;
  std::map<LinkId, WorkerId> ids_;
  WorkerId last_id_;

  bool anyone_unwelcomed_ = false;
  bool changed_ = false;
  std::optional<Version> leased_evaluation_;

  std::string arithmetic_;
  bool reproducible_ = true;
};

}  // namespace tally
