#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/layout.h"
#include "common/machine.h"
#include "common/sum_tree.h"
#include "common/totals.h"
#include "common/uplink.h"

namespace tally {

// A worker's links to all shards, seen as one: it pulls whole versions and pushes whole nodes,
// and repeats both when a link has broken.
class ShardLinks {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // A part that has stopped has some empty chunk.
    virtual void OnVersion(Version version, std::vector<Payload> chunks) = 0;
    // All steps before `unfinished` are finished, and a shard has freed `version`.
    virtual void OnGone(Version version, Step unfinished) = 0;
    virtual void OnExamine(Step step) = 0;
  };

  // Dials the shards that own chunks. Keeps references to `layout` and `observer`. For `narrow`,
  // see common/narrow.h.
  ShardLinks(Outbox& out, const Layout& layout, bool narrow,
             absl::Span<const std::string> addresses, proto::Hello hello, absl::Duration patience,
             Observer& observer);

  // Gives all links up for good.
  void Close();
  bool all_up() const;

  // These pass the machine's events on. They ignore other links.
  void OnTick();
  void OnLinkUp(LinkId link);
  void OnLinkDown(LinkId link, const std::string& reason);
  absl::Status OnMessage(LinkId link, Message message);

  // Pulls these versions, and gives up on others. Each is assembled apart, since a shard may be a
  // step ahead of the rest.
  void Pull(const std::set<Version>& versions);
  // Whether some chunks of the version have come, and not all.
  bool IsArriving(Version version) const;

  // Takes all of one part's chunks. Keeps them until ForgetNodes, in case they must be sent again.
  void Push(Step step, int part, Node node, const Totals& totals, std::vector<Payload> chunks);
  void ForgetNodes() { nodes_.clear(); }

 private:
  struct Shard {
    Uplink link;
    std::vector<ChunkId> chunks;
    bool admits_all = false;
  };
  struct Assembly {
    std::vector<Payload> chunks;
    std::vector<bool> present;
    int64_t missing;
  };
  struct Outgoing {
    int part;
    proto::Push header;
    std::vector<Payload> chunks;
  };

  Shard* Find(LinkId link);
  absl::Status OnChunk(const proto::Chunk& label, Payload data);
  void OnAdmit(Shard& shard, const proto::Admit& admit);
  void SendPull(Shard& shard, Version version);
  void Offer(Shard& shard, const Outgoing& node) const;
  void Send(Shard& shard, const Outgoing& node) const;

  Outbox& out_;
  const Layout& layout_;
  const bool narrow_;
  const proto::Hello hello_;
  Observer& observer_;
  std::vector<Shard> shards_;
  std::map<Version, Assembly> assemblies_;
  std::map<std::pair<Node, int>, Outgoing> nodes_;  // By node and part.
  std::map<ChunkId, Payload> frozen_;               // Those that have come.
};

}  // namespace tally
