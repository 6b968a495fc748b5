#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/numbers/layout.h"
#include "common/protocol/machine.h"
#include "server/coordinator/liveness.h"
#include "server/optimizer/gradient_clipper.h"
#include "server/results/event_log.h"

namespace tally {

// The coordinator's view of the shards: who holds each, which generation they serve, and how far
// they have come in it.
class ShardSet {
 public:
  struct Absence {
    int shard;
    absl::Time since;
  };
  // What a hold has found. See Held in proto/link.proto.
  struct Held {
    int64_t snapshot;
    Version to_pin;
    Version to_save;
  };

  // Keeps a reference to `layout`.
  ShardSet(Outbox& out, EventLog& events, const Layout& layout, int servers);

  // Membership.

  std::optional<int> IndexOf(LinkId link) const;
  // A second claimant of a shard waits while the holder is asked. If that answers, the claimant is
  // refused; if it falls silent, the claimant takes its place. Between nodes, their leases decide.
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  void OnPong(int shard, const proto::Pong& pong);
  void Remove(LinkId link);
  void Heartbeat();
  // Whether, since the last call, something has happened that may have lost a message.
  bool TakeDisruption() { return std::exchange(disrupted_, false); }

  void OnLeave(int shard) { shards_[shard].leaving = true; }
  bool anyone_leaving() const;
  void DismissLeavers();

  // The shard that has had no link for longest.
  std::optional<Absence> LongestAbsence() const;
  bool AnyoneSilent() const;
  // Empty if the job waits for no shard.
  std::string WaitingFor() const;
  int servers() const { return static_cast<int>(shards_.size()); }
  const std::string& address(int shard) const { return shards_[shard].address; }

  // Generations.

  uint32_t generation() const { return generation_; }
  // Some shard has lost the generation's state, or could not load it, and all are there for a
  // Setup.
  bool NeedsSetup() const { return broken_ && !LongestAbsence(); }
  // Each shard is told which chunks of the checkpoint to load. Without one, first weights follow.
  void SetUp(proto::Setup setup, const proto::Manifest* checkpoint);
  // Whether that generation may still come to serve, or does.
  bool IsCurrent(uint32_t generation) const { return !broken_ && generation == generation_; }
  void SendFirstWeights(ChunkId chunk, Payload data);
  // Outbox::WhenSent, for all shards.
  void WhenSent(const std::function<void()>& then);
  // DataLoss if the shard could not load the checkpoint.
  absl::Status OnLoaded(int shard, const proto::Loaded& loaded);
  // Until then, what the shard says is of an earlier generation.
  bool HasLoaded(int shard) const { return !broken_ && shards_[shard].version.has_value(); }
  // Every shard has loaded this generation. Nothing below works otherwise.
  bool serving() const;

  // Training.

  absl::Status OnProgress(int shard, const proto::Progress& progress);
  // The newest version that all chunks are known to have reached.
  Version version() const;
  // The lowest slice of that step that some chunk lacked at the last heartbeat, if that is known.
  std::optional<int64_t> FirstMissing() const;
  // Sends nothing if it is the same as before.
  void Limit(proto::Limit limit);
  // Passes the figures to the clipper, and its verdict to all.
  absl::Status OnMeasured(int shard, const proto::Measured& measured, GradientClipper& clipper);

  // Snapshots.

  // Needs every link to be up.
  void Hold();
  bool holding() const { return holding_; }
  void OnHeld(int shard, const proto::Held& held);
  // Once all have answered.
  std::optional<Held> held() const;
  // Each shard gets its own share of the `rows`.
  void Release(proto::Release release);
  // Asks the owner of each chunk and page; and for counts, all.
  void Fetch(const proto::Fetch& fetch);
  void Unpin(int64_t snapshot);
  void Prune(const proto::Prune& prune);

  // Of the busiest shard, in a step.
  double ApplySeconds() const;
  void Describe(proto::JobStatus& status) const;

 private:
  struct Claim {
    LinkId link;
    proto::Hello hello;
    int64_t ping;  // That asks the holder.
  };
  struct Member {
    std::vector<ChunkId> chunks;
    std::string address;
    int64_t lease = 0;
    std::optional<LinkId> link;
    absl::Time absent_since;
    Liveness liveness;
    proto::Pong::Shard report;
    std::optional<Claim> claim;
    bool leaving = false;
    google::protobuf::RepeatedPtrField<proto::EmbeddingStatus> embeddings;

    std::optional<Version> version;  // Once it has loaded.
    std::optional<Version> newest;   // Its answer to the hold.
  };

  void Assign(Member& member, LinkId link, const proto::Hello& hello);
  void Unassign(Member& member);
  bool IsOwner(const Member& member) const { return &member < shards_.data() + owners_; }
  // Those that own chunks or rows. Any other server has nothing to do.
  absl::Span<Member> owners() { return absl::MakeSpan(shards_).first(owners_); }
  absl::Span<const Member> owners() const { return absl::MakeSpan(shards_).first(owners_); }
  int OwnerOf(ChunkId chunk) const { return layout_.OwnerOf(chunk, servers()); }
  void Broadcast(const proto::Header& header);
  void DescribeEmbeddings(proto::JobStatus& status) const;

  Outbox& out_;
  EventLog& events_;
  const Layout& layout_;
  std::vector<Member> shards_;
  const size_t owners_;

  uint32_t generation_ = 0;
  bool broken_ = true;
  bool disrupted_ = false;
  Version first_version_;
  Version end_;
  proto::Limit limit_;
  int64_t snapshots_ = 0;
  bool holding_ = false;
};

}  // namespace tally
