#include "server/shard_set.h"

#include <algorithm>
#include <utility>

#include "common/errors.h"
#include "common/wire.h"

namespace tally {

ShardSet::ShardSet(Outbox& out, const Layout& layout, int servers, proto::Setup setup,
                   std::vector<Payload> first_weights)
    : out_(out),
      layout_(layout),
      setup_(std::move(setup)),
      first_weights_(std::move(first_weights)) {
  for (int shard = 0; shard < servers; ++shard) {
    shards_.push_back({.chunks = layout.ChunksOf(shard, servers), .absent_since = out.now()});
  }
}

std::optional<int> ShardSet::IndexOf(LinkId link) const {
  const auto found = std::ranges::find(shards_, link, &Member::link);
  if (found == shards_.end()) return std::nullopt;
  return static_cast<int>(found - shards_.begin());
}

absl::Status ShardSet::OnHello(LinkId link, const proto::Hello& hello) {
  const int index = hello.shard().index();
  if (hello.shard().servers() != std::ssize(shards_) || index < 0 || index >= std::ssize(shards_)) {
    return InputError("server ", index, " has a --cluster of ",
                      Count(hello.shard().servers(), "server"), ", but server 0 has one of ",
                      shards_.size(), "; give all servers the same");
  }
  Member& member = shards_[index];
  const bool is_new = hello.generation() == 0;
  if (is_new && member.link && member.version) {
    return InputError("shard ", index, " is already served from ", member.address,
                      "; give each server its own --shard");
  }
  if (is_new && all_set_up() && !member.chunks.empty()) {
    return absl::DataLossError(absl::StrCat("server ", index,
                                            " was restarted, and its share of the ",
                                            "weights is lost; start the job again"));
  }
  if (member.link) out_.Close(*member.link);
  member.link = link;
  member.address = Printable(hello.shard().address());
  if (is_new) {
    member.version.reset();
    SendSetup(link, member);
  }
  Instruct(member, /*for_snapshot=*/true);
  return absl::OkStatus();
}

absl::Status ShardSet::OnMessage(int shard, const Message& message) {
  const proto::Header& header = message.header;
  if (header.has_progress()) {
    return OnProgress(shards_[shard], Version(header.progress().version()));
  }
  if (header.has_held()) {
    OnHeld(shard, header.held());
    return absl::OkStatus();
  }
  if (!header.has_chunk()) return Unexpected(header);

  const ChunkId chunk(header.chunk().chunk());
  if (!layout_.Fits(chunk, message.data.size())) {
    return Malformed("a chunk does not fit the layout");
  }
  if (gathering_ && gathering_->version == Version(header.chunk().version()) &&
      gathering_->chunks[chunk.value()].empty()) {
    gathering_->chunks[chunk.value()] = message.data;
    --gathering_->missing;
  }
  return absl::OkStatus();
}

absl::Status ShardSet::OnProgress(Member& member, Version version) {
  if (version < member.version.value_or(Version(0)) || version > Version(setup_.steps())) {
    return Malformed(absl::StrCat("a shard cannot have reached version ", version));
  }
  member.version = version;
  if (!all_set_up() && !LongestAbsence()) first_weights_.clear();
  return absl::OkStatus();
}

void ShardSet::OnHeld(int shard, const proto::Held& held) {
  if (!gathering_ || gathering_->version || held.snapshot() != snapshots_) return;
  gathering_->held[shard] = Version(held.oldest());
  if (std::ssize(gathering_->held) < std::min(std::ssize(shards_), layout_.num_chunks())) return;
  for (const auto& [unused, oldest] : gathering_->held) {
    gathering_->version = std::max(gathering_->version.value_or(oldest), oldest);
  }
  InstructAll(/*for_snapshot=*/true);
}

void ShardSet::Remove(LinkId link) {
  if (const std::optional<int> index = IndexOf(link)) {
    shards_[*index].link.reset();
    shards_[*index].absent_since = out_.now();
  }
}

std::optional<ShardSet::Absence> ShardSet::LongestAbsence() const {
  std::optional<Absence> longest;
  for (int i = 0; i < std::ssize(shards_); ++i) {
    const Member& member = shards_[i];
    if ((member.link && member.version) || (all_set_up() && member.chunks.empty())) continue;
    if (!longest || member.absent_since < longest->since) longest = {i, member.absent_since};
  }
  return longest;
}

Version ShardSet::version() const {
  Version reached(setup_.steps());
  for (const Member& member : shards_) {
    if (!member.chunks.empty()) reached = std::min(reached, member.version.value_or(Version(0)));
  }
  return reached;
}

void ShardSet::Pin(std::vector<Version> versions, Version limit) {
  if (versions == pinned_ && limit == limit_) return;
  pinned_ = std::move(versions);
  limit_ = limit;
  InstructAll(/*for_snapshot=*/false);
}

void ShardSet::BeginSnapshot() {
  ++snapshots_;
  gathering_ = {.chunks = std::vector<Payload>(layout_.num_chunks()),
                .missing = layout_.num_chunks()};
  if (version() == Version(setup_.steps())) gathering_->version = version();
  InstructAll(/*for_snapshot=*/true);
}

std::optional<ShardSet::Snapshot> ShardSet::TakeSnapshot() {
  if (!gathering_ || !gathering_->version || gathering_->missing > 0) return std::nullopt;
  Snapshot snapshot{*gathering_->version, std::move(gathering_->chunks)};
  gathering_.reset();
  InstructAll(/*for_snapshot=*/false);
  return snapshot;
}

void ShardSet::SendSetup(LinkId link, const Member& member) {
  *out_.Send(link).mutable_setup() = setup_;
  for (const ChunkId chunk : member.chunks) {
    out_.Send(link, first_weights_[chunk.value()]).mutable_chunk()->set_chunk(chunk.value());
  }
}

void ShardSet::Instruct(const Member& member, bool for_snapshot) {
  if (!member.link) return;
  proto::Pin& pin = *out_.Send(*member.link).mutable_pin();
  pin.set_limit(limit_.value());
  for (const Version version : pinned_) pin.add_versions(version.value());
  if (!gathering_ || member.chunks.empty()) return;
  if (gathering_->version) pin.add_versions(gathering_->version->value());
  if (!for_snapshot) return;

  proto::Header& request = out_.Send(*member.link);
  if (gathering_->version) {
    request.mutable_fetch()->set_version(gathering_->version->value());
  } else {
    request.mutable_hold()->set_snapshot(snapshots_);
  }
}

void ShardSet::InstructAll(bool for_snapshot) {
  for (const Member& member : shards_) Instruct(member, for_snapshot);
}

void ShardSet::Describe(proto::JobStatus& status) const {
  for (const Member& member : shards_) {
    proto::ServerStatus& entry = *status.add_servers();
    entry.set_shard(status.servers_size() - 1);
    entry.set_address(member.address);
    entry.set_connected(member.link.has_value());
    entry.set_chunks(std::ssize(member.chunks));
    entry.set_version(member.version.value_or(Version(0)).value());
    entry.set_bytes(FloatBytes(layout_.SizeOfChunks(member.chunks)));
  }
}

}  // namespace tally
