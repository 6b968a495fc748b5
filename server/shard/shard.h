#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/protocol/machine.h"
#include "common/protocol/uplink.h"
#include "server/shard/host_memory.h"
#include "server/shard/pinned_snapshots.h"
#include "server/shard/shard_service.h"
#include "server/shard/shard_state.h"
#include "server/store/checkpoint_files.h"

namespace tally {

// One server's share of the model, as a machine: it sums what workers push, applies the optimizer
// and serves the new weights; it saves and loads them as the coordinator says. It knows tensors,
// but nothing of layers or data.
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
    // For the status: the most that the process has held, in bytes.
    std::function<int64_t()> peak_memory = [] { return 0; };
    MakeShardMemory make_memory = HostShardMemory;
    // Once its embedding tables take more, the job stops at a checkpoint.
    int64_t embedding_bytes = std::numeric_limits<int64_t>::max();
    int64_t lease = 0;  // See Hello in proto/link.proto.
  };

  Shard(Options options, CheckpointFiles files)
      : options_(std::move(options)), first_stage_(files), files_(std::move(files)) {}

 private:
  // A Setup that waits for the tasks of the generation before, so that memory holds only one.
  struct NextGeneration {
    proto::Setup setup;
    std::vector<Message> first_weights;
  };

  void OnStarted() override;
  void OnTick() override;
  void OnInterrupted() override;
  void OnLinkUp(LinkId link) override;
  void OnLinkDown(LinkId link, const std::string& reason) override;
  absl::Status OnMessage(LinkId link, Message message) override;
  void OnBadMessage(LinkId link, const absl::Status& error) override;
  void Advance() override;

  void OnChunkMade(Version version, ChunkId chunk, const Payload& data) override;
  void OnRowsMade(Version version) override;
  void OnVersionMade(absl::Span<const Totals> totals) override;
  void OnDiverged(const absl::Status& error) override;
  void OnRefused(const absl::Status& error) override;
  void OnMemoryFailed(const absl::Status& error) override;

  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  absl::Status FromCoordinator(Message message);
  void OnSetup(const proto::Setup& setup);
  absl::Status OnFirstWeights(Message message);
  void OnPing(const proto::Ping& ping);
  void OnHold(const proto::Hold& hold);
  absl::Status OnRelease(const proto::Release& release);
  void OnPrune(const proto::Prune& prune);

  absl::Status BeginGeneration(NextGeneration next);
  void Load(const proto::Setup& setup);
  absl::Status Adopt(std::vector<ChunkState> chunks);
  void ReportLoaded(const absl::Status& status);
  void ReportProgress(proto::Progress progress);
  void ReportIfFull();
  void Save(proto::Release release);

  const Options options_;
  const CheckpointFiles first_stage_;
  CheckpointFiles files_;  // It changes only while no task uses the disk.
  std::unique_ptr<Uplink> coordinator_;
  uint32_t run_ = 0;
  int stage_ = 0;
  bool leaving_ = false;
  std::optional<absl::Status> outcome_;  // It finishes with this once the disk is at rest.
  int disk_tasks_ = 0;
  bool saving_ = false;

  uint32_t generation_ = 0;
  std::optional<NextGeneration> next_;
  std::unique_ptr<ShardState> state_;
  std::unique_ptr<ShardService> service_;  // Once the state is loaded.
  absl::Status failure_;
  absl::Time report_failure_at_;
  absl::Time step_began_at_;
  std::optional<absl::Time> busy_since_;
  absl::Duration busy_;
  int64_t steps_ = 0;
  std::optional<Step> measures_sent_;

  std::optional<PinnedSnapshots> pinned_;  // Once it has started.

  // Each of these three may keep the next version from being made.
  Version limit_;
  std::optional<proto::Held> held_;
  std::optional<proto::Release> to_save_;
};

}  // namespace tally
