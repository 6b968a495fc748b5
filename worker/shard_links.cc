#include "worker/shard_links.h"

#include <algorithm>
#include <utility>

#include "common/errors.h"
#include "common/narrow.h"
#include "common/wire.h"

namespace tally {

ShardLinks::ShardLinks(Outbox& out, const Layout& layout, bool narrow,
                       absl::Span<const std::string> addresses, proto::Hello hello,
                       absl::Duration patience, Observer& observer)
    : out_(out), layout_(layout), narrow_(narrow), hello_(std::move(hello)), observer_(observer) {
  const int servers = static_cast<int>(addresses.size());
  for (int i = 0; i < layout.Owners(servers); ++i) {
    shards_.push_back(
        {Uplink(out, absl::StrCat("server ", i), {Peer::Role::kShard, addresses[i]}, patience),
         layout.ChunksOf(i, servers)});
  }
}

void ShardLinks::Close() {
  for (Shard& shard : shards_) shard.link.Close();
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
  for (const auto& [version, unused] : assemblies_) SendPull(*shard, version);
  for (const auto& [unused, node] : nodes_) Offer(*shard, node);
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
      return OnChunk(header.chunk(), std::move(message.data));
    case proto::Header::kGone:
      observer_.OnGone(Version(header.gone().version()),
                       Step(std::max<int64_t>(header.gone().newest(), 1) - 1));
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

void ShardLinks::Pull(const std::set<Version>& versions) {
  std::erase_if(assemblies_, [&](const auto& entry) { return !versions.contains(entry.first); });
  for (const Version version : versions) {
    if (assemblies_.contains(version)) continue;
    assemblies_[version] = {std::vector<Payload>(layout_.num_chunks()),
                            std::vector<bool>(layout_.num_chunks()), layout_.num_chunks()};
    for (Shard& shard : shards_) {
      if (shard.link.up()) SendPull(shard, version);
    }
  }
}

bool ShardLinks::IsArriving(Version version) const {
  const auto found = assemblies_.find(version);
  return found != assemblies_.end() && found->second.missing < layout_.num_chunks();
}

void ShardLinks::SendPull(Shard& shard, Version version) {
  proto::Pull& pull = *shard.link.Send().mutable_pull();
  pull.set_version(version.value());
  pull.set_has_frozen(std::ranges::all_of(
      shard.chunks, [&](ChunkId id) { return !layout_.chunk(id).frozen || frozen_.contains(id); }));
}

void ShardLinks::Push(Step step, int part, Node node, const Totals& totals,
                      std::vector<Payload> chunks) {
  Outgoing& outgoing = nodes_[{node, part}] = {.part = part, .chunks = std::move(chunks)};
  outgoing.header.set_step(step.value());
  Encode(node, *outgoing.header.mutable_node());
  Encode(totals, *outgoing.header.mutable_totals());
  for (Shard& shard : shards_) {
    if (shard.link.up()) Offer(shard, outgoing);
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
  const auto found = assemblies_.find(Version(label.version()));
  if (found == assemblies_.end() || found->second.present[id.value()]) return absl::OkStatus();
  found->second.present[id.value()] = true;
  found->second.chunks[id.value()] = std::move(data);
  if (--found->second.missing == 0) {
    auto whole = assemblies_.extract(found);
    observer_.OnVersion(whole.key(), std::move(whole.mapped().chunks));
  }
  return absl::OkStatus();
}

void ShardLinks::OnAdmit(Shard& shard, const proto::Admit& admit) {
  if (admit.always()) shard.admits_all = true;
  const auto found = nodes_.find({Decode(admit.node()), admit.part()});
  if (found != nodes_.end() && found->second.header.step() == admit.step()) {
    Send(shard, found->second);
  }
}

void ShardLinks::Offer(Shard& shard, const Outgoing& node) const {
  if (shard.admits_all) return Send(shard, node);
  proto::Offer& offer = *shard.link.Send().mutable_offer();
  offer.set_step(node.header.step());
  offer.set_part(node.part);
  *offer.mutable_node() = node.header.node();
}

void ShardLinks::Send(Shard& shard, const Outgoing& node) const {
  const Range own = layout_.parts()[node.part].chunks;
  for (const ChunkId chunk : shard.chunks) {
    if (!own.Contains(chunk.value())) continue;
    proto::Push& push = *shard.link.Send(node.chunks[chunk.value() - own.lo]).mutable_push();
    push = node.header;
    push.set_chunk(chunk.value());
  }
}

}  // namespace tally
