#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "common/protocol/schedule.h"
#include "server/coordinator/leases.h"
#include "server/coordinator/liveness.h"
#include "server/coordinator/worker_health.h"
#include "server/results/evaluation.h"
#include "server/results/event_log.h"

namespace tally {

// The coordinator's view of the workers: who has joined, how they fare, and who holds which slices.
class WorkerSet {
 public:
  // A slice that the job waits for.
  struct Owed {
    std::optional<Step> step;  // Or else it is of the evaluation.
    int64_t slice;
  };

  // Each slice is computed once for each of `parts`.
  WorkerSet(Outbox& out, EventLog& events, Schedule schedule, int parts)
      : out_(out), events_(events), schedule_(schedule), parts_(parts) {}

  bool Has(LinkId link) const { return ids_.contains(link); }
  int ready() const;
  // Their links. Those who show their program's output come first.
  std::vector<LinkId> ReadyLinks() const;
  bool IsReady(LinkId link) const { return workers_.at(ids_.at(link)).session.ready; }
  // Whether it is there and ready, answers pings, and reaches every shard.
  bool IsInReach(LinkId link) const { return Has(link) && workers_.at(ids_.at(link)).in_reach(); }
  bool IsBenched(LinkId link) const { return workers_.at(ids_.at(link)).health.benched(); }
  // "worker 2 (host pid 77)".
  std::string Title(LinkId link) const { return Title(ids_.at(link)); }

  // A worker keeps its `id` if this process has given it out, and otherwise gets a new one.
  void OnHello(LinkId link, WorkerId id, const std::string& name);
  absl::Status CheckReady(LinkId link, const proto::Ready& ready) const;
  void OnReady(LinkId link, const proto::Ready& ready);
  void OnPong(LinkId link, const proto::Pong& pong);
  void Remove(LinkId link);
  void Credit(WorkerId worker, int64_t slices);

  // Pings everyone, and sees whether shares still fit speeds.
  void Heartbeat();
  void UnbenchRecovered();

  // Sends `welcome`, with the worker's id, to those who have not had one of its generation.
  void Welcome(const proto::Welcome& welcome);
  // Deals all slices anew if anything has changed since the last time, and returns whether it did.
  // `step` is the oldest that may be unfinished.
  bool Lease(Step step, const std::optional<Evaluation>& evaluation);
  // The latest decision of the hooks goes out before every lease.
  void SetDecision(std::optional<proto::Decision> decision) {
    decision_ = std::move(decision);
    changed_ = changed_ || decision_;
  }

  // The seconds that the leases of a step should take; next to none if nobody has been timed.
  double PlannedSeconds() const;
  // The most that they could take, going by how long the workers took to get ready. 0 if one of
  // them is silent, and so is not at work.
  double GuessSeconds() const;
  // "slice 3 of step 120 from worker 2 (host pid 77)".
  std::string Describe(Owed owed) const;
  // Benches the slice's holder, and all who are out of reach. False if nobody could do better.
  bool BenchFor(Owed overdue);

  // Gives it the busiest worker's `step_time`, as that has reported it.
  void Describe(proto::JobStatus& status) const;

 private:
  struct Worker {
    std::string name;
    std::string arithmetic;
    int lanes = 0;
    double opening_seconds = 0;
    bool shows_output = false;
    int64_t slices = 0;
    Liveness liveness;
    WorkerHealth health;
    std::optional<proto::StepTime> step_time;

    // These last as long as its link.
    struct Session {
      std::optional<LinkId> link;
      uint32_t generation = 0;  // That it has been welcomed to.
      bool ready = false;
      Range full_step;
      Range short_step;
      Range evaluation;
    } session;

    bool is_active() const { return session.ready && !health.benched(); }
    bool in_reach() const { return session.ready && !liveness.silent() && !health.cut_off(); }
  };

  std::string Title(WorkerId id) const;
  std::optional<WorkerId> HolderOf(Owed owed) const;
  void ForgetOldestDeparted();
  void EnsureOneIsActive();
  // Of the active workers, in order.
  std::vector<WorkerSpeed> Speeds() const;

  bool WouldGainByDealing() const;

  Outbox& out_;
  EventLog& events_;
  Schedule schedule_;
  int parts_;
  std::map<WorkerId, Worker> workers_;
  std::map<LinkId, WorkerId> ids_;
  WorkerId last_id_;

  uint32_t all_welcomed_to_ = 0;
  bool changed_ = false;
  std::optional<WeightsId> leased_evaluation_;
  std::optional<proto::Decision> decision_;
};

}  // namespace tally
