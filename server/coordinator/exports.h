#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/numbers/safetensors_encoder.h"
#include "common/protocol/machine.h"
#include "common/protocol/plan.h"
#include "server/coordinator/snapshot_reader.h"
#include "server/store/run_store.h"

namespace tally {

// Sends safetensors files to those who ask: from a pinned snapshot while the job runs, and from its
// folder once it is done. Each gets a piece only when the one before has left.
//
// Shards have room for one such snapshot. Clients that wait together share it, and later ones wait
// for the next.
class Exports {
 public:
  // Keeps references to the last three.
  Exports(Outbox& out, const Plan& plan, SnapshotReader& reader, RunStore& store)
      : out_(out), plan_(plan), reader_(reader), store_(store) {}

  void Add(LinkId client, int part) { waiting_[client] = part; }
  void Forget(LinkId client);
  // Answers with an error all who wait, or have only some of their file.
  void Refuse(const absl::Status& error);

  // While the job runs.

  bool wants_snapshot() const { return !waiting_.empty() && !snapshot_; }
  bool has_snapshot() const { return snapshot_.has_value(); }
  // To all who wait.
  void SendSnapshot(const PinnedModel& model);
  // The snapshot may be lost. Those who have had nothing of it wait for the next.
  void Abandon();
  // Gives up on clients that have long taken nothing, if others, or the job itself, wait for them.
  void DropStalled(bool job_waits);

  // Once it is done. `versions` are those of the saved models, by part.

  // To all who wait.
  void SendSaved(absl::Span<const Version> versions);
  bool sending() const { return !transfers_.empty(); }
  absl::Time last_sent_at() const { return last_sent_at_; }

 private:
  // Tasks share it, and check that it is still wanted.
  struct Transfer {
    LinkId link;
    int part;
    Version version;
    std::shared_ptr<const SafetensorsEncoder> encoder;  // Null for a saved file.
    int pieces = 0;                                     // That have been sent.
    int64_t bytes = 0;
    absl::Time blocked_since = absl::InfiniteFuture();
  };
  using Handle = std::shared_ptr<Transfer>;

  Handle Start(Transfer transfer);
  bool IsWanted(const Handle& transfer) const;
  void ReadSnapshot(const Handle& transfer);
  void ReadSaved(const Handle& transfer);
  void Send(const Handle& transfer, const Payload& piece, int64_t file_bytes);
  void End(LinkId link, const absl::Status& error);

  Outbox& out_;
  const Plan& plan_;
  SnapshotReader& reader_;
  RunStore& store_;
  std::map<LinkId, int> waiting_;  // The part that each wants.
  std::map<LinkId, Handle> transfers_;
  std::optional<int64_t> snapshot_;  // That all transfers then read.
  absl::Time last_sent_at_ = absl::InfinitePast();
};

// Sends some of a file, in as many messages as that takes. `label` says where it begins.
void SendPiece(Outbox& out, LinkId link, const proto::ExportPiece& label, const Payload& piece);

}  // namespace tally
