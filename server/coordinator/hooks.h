#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/protocol/machine.h"
#include "server/coordinator/worker_set.h"
#include "server/results/evaluation.h"
#include "server/results/event_log.h"
#include "server/results/history.h"
#include "server/store/checkpoint_files.h"
#include "server/store/journal.h"

namespace tally {

// Gets the decision of an attached program's hooks on a version: from the journal if they have made
// it before, and otherwise from one worker. A decision counts only once it is in the journal.
class Hooks {
 public:
  // Keeps references to the first three.
  Hooks(Outbox& out, EventLog& events, const WorkerSet& workers, const CheckpointFiles& files,
        uint32_t run)
      : out_(out), events_(events), workers_(workers), journal_(files, run) {}

  // Call it while `history` awaits hooks, until it returns their decision. `evaluations` are those
  // of the present version.
  std::optional<proto::Decision> Advance(const History& history,
                                         absl::Span<const Evaluation> evaluations);
  // Ignores one that it has not asked this worker for.
  void OnDecision(LinkId worker, proto::Decision decision);
  // Workers have dropped what they were asked.
  void RollBack() { question_.reset(); }

 private:
  struct Question {
    Version version;
    bool evaluated;
    std::optional<LinkId> holder;
    absl::Time held_since;
    std::set<LinkId> asked;  // One that has been passed over may still answer first.
  };

  void ReadJournal();
  void Ask(LinkId worker, const History& history, absl::Span<const Evaluation> evaluations);

  Outbox& out_;
  EventLog& events_;
  const WorkerSet& workers_;
  Journal journal_;    // For disk tasks.
  bool busy_ = false;  // One of those runs.
  bool journal_fails_ = false;
  std::optional<std::map<Version, proto::Decision>> decisions_;  // Once the journal is read.
  std::optional<Question> question_;
  std::set<LinkId> stuck_;  // Workers that have once kept it waiting too long. They are asked last.
};

}  // namespace tally
