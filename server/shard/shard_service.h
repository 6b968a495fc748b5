#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "common/protocol/machine.h"
#include "server/shard/admission.h"
#include "server/shard/row_service.h"
#include "server/shard/shard_state.h"

namespace tally {

// A shard's dealings with the workers of one generation: it takes their nodes, as far as there is
// room for them, and serves their pulls.
class ShardService {
 public:
  // Keeps a reference to `state`, which must be initialized.
  ShardService(Outbox& out, ShardState& state, int64_t spare_bytes);

  bool Has(LinkId link) const { return workers_.contains(link); }
  void Add(LinkId link, WorkerId worker);
  void Forget(LinkId link);
  void CloseAll();
  // See Examine in proto/link.proto.
  void OrderExamination();

  absl::Status OnMessage(LinkId link, Message message);
  // Admits whatever has found room.
  void Advance();

  void OnChunkMade(Version version, ChunkId chunk, const Payload& data);
  void OnRowsMade(Version version);
  // Adds whose slices went into the step to `progress`, and turns to the next.
  void OnVersionMade(proto::Progress& progress);

 private:
  struct Worker {
    WorkerId id;
    bool has_frozen = false;
  };

  absl::Status OnPull(LinkId link, WeightsId weights);
  void Serve(LinkId link, WeightsId weights, ChunkId chunk, const Payload& data);
  absl::Status OnPush(WorkerId worker, const proto::Push& push, Payload data);
  absl::Status OnPushRows(LinkId link, const proto::PushRows& push, const Payload& data);
  void SayRowsReached(LinkId link, Version version);
  // Of a node of the step in progress.
  absl::StatusOr<Totals> TotalsOf(Node node, const proto::Totals& message) const;
  // False if the step is over, and an error if a worker cannot have computed such a node.
  absl::StatusOr<bool> IsCurrent(Step step, Node node) const;
  bool AdmitsAll() const { return spare_nodes_ >= state_.plan().schedule.full_step().count(); }

  Outbox& out_;
  ShardState& state_;
  const int64_t spare_nodes_;
  std::map<LinkId, Worker> workers_;
  std::optional<RowService> rows_;

  // These are of the step in progress.
  std::set<LinkId> awaiting_next_;
  Admission admission_;
  std::map<WorkerId, int64_t> contributions_;
};

}  // namespace tally
