#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/layout.h"
#include "common/machine.h"

namespace tally {

// The coordinator's view of the shards: it sets them up, follows their progress, pins versions,
// and gathers snapshots from them without pausing training.
class ShardSet {
 public:
  struct Snapshot {
    Version version;
    std::vector<Payload> chunks;
  };
  struct Absence {
    int shard;
    absl::Time since;
  };

  // Keeps a reference to `layout`.
  ShardSet(Outbox& out, const Layout& layout, int servers, proto::Setup setup,
           std::vector<Payload> first_weights);

  std::optional<int> IndexOf(LinkId link) const;

  // Fails with DataLoss if the job cannot go on, and otherwise if only this peer is refused.
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  // Takes Progress, Held and Chunk.
  absl::Status OnMessage(int shard, const Message& message);
  void Remove(LinkId link);

  // Whether every shard has had its first weights. Nothing below works before.
  bool all_set_up() const { return first_weights_.empty(); }
  // The shard that has been out of reach, or not set up, for longest.
  std::optional<Absence> LongestAbsence() const;
  // The newest version that all chunks are known to have reached.
  Version version() const;
  const std::string& address(int shard) const { return shards_[shard].address; }

  // See Pin in proto/link.proto. Sends nothing if it is the same as before.
  void Pin(std::vector<Version> versions, Version limit);

  // Starts to gather the last version of the job, if that exists, and otherwise a recent one.
  // One snapshot runs at a time.
  void BeginSnapshot();
  bool gathering() const { return gathering_.has_value(); }
  std::optional<Snapshot> TakeSnapshot();

  void Describe(proto::JobStatus& status) const;

 private:
  struct Member {
    std::vector<ChunkId> chunks;
    std::string address;
    std::optional<LinkId> link;
    std::optional<Version> version;  // Once it is set up.
    absl::Time absent_since;
  };
  struct Gathering {
    std::map<int, Version> held;  // By shard, until the version is chosen.
    std::optional<Version> version;
    std::vector<Payload> chunks;
    int64_t missing;
  };

  absl::Status OnProgress(Member& member, Version version);
  void OnHeld(int shard, const proto::Held& held);
  void SendSetup(LinkId link, const Member& member);
  // Sends the pins, and whatever the snapshot needs next.
  void Instruct(const Member& member, bool for_snapshot);
  void InstructAll(bool for_snapshot);

  Outbox& out_;
  const Layout& layout_;
  const proto::Setup setup_;
  std::vector<Payload> first_weights_;
  std::vector<Member> shards_;

  std::vector<Version> pinned_;
  Version limit_;
  int64_t snapshots_ = 0;
  std::optional<Gathering> gathering_;
};

}  // namespace tally
