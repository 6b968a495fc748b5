#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/numbers/layout.h"
#include "common/numbers/sum_tree.h"
#include "common/numbers/totals.h"
#include "common/protocol/machine.h"
#include "common/protocol/uplink.h"
#include "worker/row_links.h"

namespace tally {

// A worker's links to all shards, seen as one: it pulls versions and pushes nodes,
// and repeats both when a link has broken.
class ShardLinks {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // Once for each chunk of a version that is being pulled; and then OnWhole.
    virtual void OnChunk(WeightsId weights, ChunkId chunk, Payload data) = 0;
    virtual void OnWhole(WeightsId weights) = 0;
    // Just before its chunk 0.
    virtual void OnLoopState(Version version, LoopState state) = 0;
    // All steps before `unfinished` are finished, and a shard has freed `version`.
    virtual void OnGone(Version version, Step unfinished) = 0;
    virtual void OnExamine(Step step) = 0;
  };

  struct Piece {
    int part;
    Node node;
    Totals totals;
    int64_t first;  // Of the part's chunks.
    std::vector<Payload> chunks;
  };

  // Dials the shards that own chunks. Keeps references to `layout` and `observer`. For `narrow`,
  // see common/protocol/narrow.h.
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
  void Pull(const std::set<WeightsId>& wanted);
  // Whether some chunks of the version have come, and not all.
  bool IsArriving(Version version) const;

  // Takes some of a node's chunks. Keeps them until ForgetNodes, in case they must be sent again.
  void Push(Step step, Piece piece);
  void ForgetNodes() {
    nodes_.clear();
    rows_.ForgetPushes();
  }

  RowLinks& rows() { return rows_; }

 private:
  struct Shard {
    Uplink link;
    std::vector<ChunkId> chunks;
    bool admits_all = false;
  };
  struct Assembly {
    std::vector<bool> present;
    int64_t missing;
  };
  struct Outgoing {
    Step step;
    std::vector<Piece> pieces;  // At least one.
    std::set<const Shard*> admitted;
  };

  std::vector<Uplink*> Dial(absl::Span<const std::string> addresses, absl::Duration patience);
  Shard* Find(LinkId link);
  int IndexOf(const Shard& shard) const { return static_cast<int>(&shard - shards_.data()); }
  // A version has its chunks; and with embedding tables, a word from each shard.
  int64_t PiecesOfVersion() const {
    return layout_.num_chunks() + (layout_.has_embeddings() ? std::ssize(shards_) : 0);
  }
  // Calls `take` if that piece is awaited, and tells the observer once the version is whole.
  void Assemble(WeightsId weights, int64_t piece, absl::FunctionRef<void()> take);
  absl::Status OnChunk(const proto::Chunk& label, Payload data);
  void OnAdmit(Shard& shard, const proto::Admit& admit);
  void SendPull(Shard& shard, WeightsId weights);
  void Offer(Shard& shard, Outgoing& node) const;
  void SendAll(Shard& shard, Outgoing& node) const;
  void Send(Shard& shard, Step step, const Piece& piece) const;

  Outbox& out_;
  const Layout& layout_;
  const bool narrow_;
  const proto::Hello hello_;
  Observer& observer_;
  std::vector<Shard> shards_;
  RowLinks rows_;
  std::map<WeightsId, Assembly> assemblies_;
  std::map<std::pair<Node, int>, Outgoing> nodes_;  // By node and part.
  std::map<ChunkId, Payload> frozen_;               // Those that have come.
};

}  // namespace tally
