#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "common/machine.h"
#include "common/uplink.h"
#include "server/admission.h"
#include "server/shard_state.h"

namespace tally {

// One server's share of the model, as a machine: it sums what workers push, applies the optimizer
// and serves the new weights. It knows tensors, but nothing of layers or data.
class Shard final : public Machine, private ShardState::Observer {
 public:
  struct Options {
    int index = 0;
    int servers = 1;
    std::string coordinator;  // Its address.
    std::string address;      // Where workers reach this shard.
    absl::Duration patience = absl::InfiniteDuration();
    // Room for nodes that come before those they will be added to.
    int64_t spare_bytes = 0;
  };

  explicit Shard(Options options) : options_(std::move(options)) {}

 private:
  void OnStarted() override;
  void OnTick() override;
  void OnLinkUp(LinkId link) override;
  void OnLinkDown(LinkId link, const std::string& reason) override;
  absl::Status OnMessage(LinkId link, Message message) override;
  void OnBadMessage(LinkId link, const absl::Status& error) override;
  void Advance() override;

  void OnChunkMade(Version version, ChunkId chunk, const Payload& data) override;
  void OnVersionMade(const Totals& totals) override;
  void OnDiverged(const absl::Status& error) override;

  absl::Status FromCoordinator(const Message& message);
  absl::Status OnSetup(const proto::Setup& setup);
  absl::Status OnFetch(Version version);
  void ReportState();

  absl::Status FromWorker(LinkId link, Message message);
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  absl::Status OnPull(LinkId link, Version version);
  absl::Status OnPush(WorkerId worker, const proto::Push& push, Payload data);
  // False if the step is over, and an error if a worker cannot have computed such a node.
  absl::StatusOr<bool> IsCurrent(Step step, Node node) const;
  void Forget(LinkId link);

  bool serving() const { return state_ != nullptr && state_->initialized(); }
  int64_t SpareNodes() const;
  bool AdmitsAll() const { return SpareNodes() >= state_->schedule().full_step().count(); }

  const Options options_;
  std::unique_ptr<Uplink> coordinator_;
  uint64_t generation_ = 0;
  std::unique_ptr<ShardState> state_;
  absl::Status failure_;

  std::map<LinkId, WorkerId> workers_;

  // These are of the step in progress.
  std::set<LinkId> awaiting_next_;
  Admission admission_{0};
  std::map<WorkerId, int64_t> contributions_;
};

}  // namespace tally
