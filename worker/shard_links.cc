#include "worker/shard_links.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/narrow.h"
#include "common/protocol/wire.h"

namespace tally {

ShardLinks::ShardLinks(Outbox& out, const Layout& layout, bool narrow,
                       absl::Span<const std::string> addresses, proto::Hello hello,
                       absl::Duration patience, Observer& observer)
    : out_(out),
      layout_(layout),
      narrow_(narrow),
      hello_(std::move(hello)),
      observer_(observer),
      rows_(layout.embeddings(), Dial(addresses, patience)) {}

std::vector<Uplink*> ShardLinks::Dial(absl::Span<const std::string> addresses,
                                      absl::Duration patience) {
  const int servers = static_cast<int>(addresses.size());
  for (int i = 0; i < layout_.Owners(servers); ++i) {
    shards_.push_back(
        {Uplink(out_, absl::StrCat("server ", i), {Peer::Role::kShard, addresses[i], i}, patience),
         layout_.ChunksOf(i, servers)});
  }
  std::vector<Uplink*> links(shards_.size());
  std::ranges::transform(shards_, links.begin(), [](Shard& shard) { return &shard.link; });
  return links;
}

void ShardLinks::Close() {
  for (Shard& shard : shards_) shard.link.Close();
  rows_.Close();
}

bool ShardLinks::all_up() const {
  return std::ranges::all_of(shards_, [](const Shard& shard) { return shard.link.up(); });
}

void ShardLinks::OnTick() {
  for (Shard& shard : shards_) shard.link.OnTick();
}

void ShardLinks::OnLinkUp(LinkId link) {
  Shard* shard = Find(link);
  if (shard == nullptr) return;
  shard->link.OnUp();
  *shard->link.Send().mutable_hello() = hello_;
  for (const auto& [weights, unused] : assemblies_) SendPull(*shard, weights);
  for (auto& [unused, node] : nodes_) Offer(*shard, node);
  rows_.OnLinkUp(IndexOf(*shard));
}

void ShardLinks::OnLinkDown(LinkId link, const std::string& reason) {
  if (Shard* shard = Find(link)) shard->link.OnDown(reason);
}

absl::Status ShardLinks::OnMessage(LinkId link, Message message) {
  Shard* shard = Find(link);
  if (shard == nullptr) return absl::OkStatus();
  shard->link.OnHeard();
  const proto::Header& header = message.header;
  switch (header.kind_case()) {
    case proto::Header::kChunk:
      if (!header.chunk().rows()) return OnChunk(header.chunk(), std::move(message.data));
      if (!layout_.has_embeddings()) return Unexpected(header);
      Assemble(Version(header.chunk().version()), layout_.num_chunks() + IndexOf(*shard), [] {});
      return absl::OkStatus();
    case proto::Header::kPulledRows:
      return rows_.OnPulled(header.pulled_rows().request(), message.data);
    case proto::Header::kGone:
      observer_.OnGone(Version(header.gone().version()),
                       Step(std::max<int64_t>(header.gone().newest(), 1) - 1));
      rows_.OnGone(header.gone().request());
      return absl::OkStatus();
    case proto::Header::kAdmit:
      OnAdmit(*shard, header.admit());
      return absl::OkStatus();
    case proto::Header::kExamine:
      observer_.OnExamine(Step(header.examine().step()));
      return absl::OkStatus();
    case proto::Header::kEnd:
      out_.Finish(absl::AbortedError(absl::StrCat(
          shard->link.description(), " refused this worker: ", header.end().message())));
      return absl::OkStatus();
    default:
      return Unexpected(header);
  }
}

void ShardLinks::Pull(const std::set<WeightsId>& wanted) {
  std::erase_if(assemblies_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  for (const WeightsId weights : wanted) {
    if (assemblies_.contains(weights)) continue;
    assemblies_[weights] = {std::vector<bool>(PiecesOfVersion()), PiecesOfVersion()};
    for (Shard& shard : shards_) {
      if (shard.link.up()) SendPull(shard, weights);
    }
  }
}

bool ShardLinks::IsArriving(Version version) const {
  const auto found = assemblies_.find(version);
  return found != assemblies_.end() && found->second.missing < PiecesOfVersion();
}

void ShardLinks::SendPull(Shard& shard, WeightsId weights) {
  proto::Pull& pull = *shard.link.Send().mutable_pull();
  pull.set_version(weights.version.value());
  pull.set_ema(weights.ema);
  pull.set_has_frozen(std::ranges::all_of(
      shard.chunks, [&](ChunkId id) { return !layout_.chunk(id).frozen || frozen_.contains(id); }));
}

void ShardLinks::Push(Step step, Piece piece) {
  Outgoing& node = nodes_[{piece.node, piece.part}];
  node.step = step;
  node.pieces.push_back(std::move(piece));
  for (Shard& shard : shards_) {
    if (!shard.link.up()) continue;
    if (node.pieces.size() == 1) {
      Offer(shard, node);
    } else if (node.admitted.contains(&shard)) {
      Send(shard, step, node.pieces.back());
    }
  }
}

ShardLinks::Shard* ShardLinks::Find(LinkId link) {
  const auto found =
      std::ranges::find_if(shards_, [&](const Shard& shard) { return shard.link.Owns(link); });
  return found == shards_.end() ? nullptr : &*found;
}

absl::Status ShardLinks::OnChunk(const proto::Chunk& label, Payload data) {
  const ChunkId id(label.chunk());
  const auto frozen = frozen_.find(id);
  if (!Range{0, layout_.num_chunks()}.Contains(id.value()))
    return Malformed("there is no such chunk");
  if (!label.stopped() || !data.empty() || layout_.num_parts() == 1) {
    if (frozen != frozen_.end()) data = frozen->second;
    const int64_t bytes =
        narrow_ ? NarrowWeightsBytes(layout_, id) : FloatBytes(layout_.chunk(id).range.size());
    if (std::cmp_not_equal(data.size(), bytes)) return Malformed("a chunk does not fit the layout");
    if (layout_.chunk(id).frozen) frozen_.try_emplace(id, data);
  }
  const WeightsId weights(Version(label.version()), label.ema());
  Assemble(weights, id.value(), [&] {
    if (id == ChunkId(0) && !weights.ema)
      observer_.OnLoopState(weights.version, {label.state().begin(), label.state().end()});
    observer_.OnChunk(weights, id, std::move(data));
  });
  return absl::OkStatus();
}

void ShardLinks::Assemble(WeightsId weights, int64_t piece, absl::FunctionRef<void()> take) {
  const auto found = assemblies_.find(weights);
  if (found == assemblies_.end() || found->second.present[piece]) return;
  found->second.present[piece] = true;
  take();
  if (--found->second.missing > 0) return;
  assemblies_.erase(found);
  observer_.OnWhole(weights);
}

void ShardLinks::OnAdmit(Shard& shard, const proto::Admit& admit) {
  if (admit.always()) shard.admits_all = true;
  const auto found = nodes_.find({Decode(admit.node()), admit.part()});
  if (found != nodes_.end() && found->second.step == Step(admit.step()))
    SendAll(shard, found->second);
}

void ShardLinks::Offer(Shard& shard, Outgoing& node) const {
  if (shard.admits_all || shard.chunks.empty()) return SendAll(shard, node);
  node.admitted.erase(&shard);
  proto::Offer& offer = *shard.link.Send().mutable_offer();
  offer.set_step(node.step.value());
  offer.set_part(node.pieces[0].part);
  Encode(node.pieces[0].node, *offer.mutable_node());
}

void ShardLinks::SendAll(Shard& shard, Outgoing& node) const {
  node.admitted.insert(&shard);
  for (const Piece& piece : node.pieces) Send(shard, node.step, piece);
}

void ShardLinks::Send(Shard& shard, Step step, const Piece& piece) const {
  proto::Push header;
  header.set_step(step.value());
  Encode(piece.node, *header.mutable_node());
  Encode(piece.totals, *header.mutable_totals());
  const int64_t first = layout_.parts()[piece.part].chunks.lo + piece.first;
  const auto from = [&](int64_t chunk) {
    return std::ranges::lower_bound(shard.chunks, ChunkId(chunk));
  };
  for (const ChunkId chunk :
       std::ranges::subrange(from(first), from(first + std::ssize(piece.chunks)))) {
    header.set_chunk(chunk.value());
    *shard.link.Send(piece.chunks[chunk.value() - first]).mutable_push() = header;
  }
}

}  // namespace tally
