#include "server/coordinator/shard_set.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"
#include "server/coordinator/recent_times.h"
#include "server/store/row_files.h"

namespace tally {

ShardSet::ShardSet(Outbox& out, EventLog& events, const Layout& layout, int servers)
    : out_(out), events_(events), layout_(layout), owners_(layout.Owners(servers)) {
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
  // Only one process has had this shard's Setup, and it may notice a broken link before this side.
  const bool is_holder = hello.generation() != 0 && hello.generation() == generation_ && !broken_;
  const int64_t lease = hello.shard().lease();
  if (lease > member.lease || (lease == member.lease && (!member.link || is_holder))) {
    Assign(member, link, hello);
  } else if (lease < member.lease || member.claim) {
    out_.Close(link);  // It will dial again, unless it finds its lease gone.
  } else {
    member.claim = {link, hello, member.liveness.Ping(out_, *member.link)};
  }
  return absl::OkStatus();
}

void ShardSet::Assign(Member& member, LinkId link, const proto::Hello& hello) {
  if (member.link) out_.Close(*member.link);
  member.link = link;
  member.address = Printable(hello.shard().address());
  if (hello.shard().lease() > member.lease && member.claim)
    out_.Close(std::exchange(member.claim, std::nullopt)->link);
  member.lease = hello.shard().lease();
  member.liveness.Revive(out_.now());
  member.leaving = false;
  if (!IsOwner(member)) return;
  disrupted_ = true;
  if (hello.generation() != generation_) broken_ = true;
  if (!broken_) *out_.Send(link).mutable_limit() = limit_;
}

void ShardSet::Unassign(Member& member) {
  member.link.reset();
  disrupted_ = disrupted_ || IsOwner(member);
  member.absent_since = out_.now();
  member.leaving = false;
  if (const std::optional<Claim> claim = std::exchange(member.claim, std::nullopt)) {
    Assign(member, claim->link, claim->hello);
  }
}

void ShardSet::OnPong(int shard, const proto::Pong& pong) {
  Member& member = shards_[shard];
  member.liveness.OnPong(pong.number(), out_.now());
  member.report = pong.shard();
  if (!IsPlausibleTime(member.report.apply_seconds())) member.report.clear_apply_seconds();
  if (!member.claim || !member.liveness.Answered(member.claim->ping)) return;
  const absl::Status refusal = InputError("shard ", shard, " is already served from ",
                                          member.address, "; give each server its own --shard");
  events_.Note("refused a peer: ", refusal.message());
  out_.SendEnd(member.claim->link, refusal);
  out_.Close(member.claim->link);
  member.claim.reset();
}

void ShardSet::Remove(LinkId link) {
  for (Member& member : shards_) {
    if (member.claim && member.claim->link == link) member.claim.reset();
    if (member.link == link) Unassign(member);
  }
}

void ShardSet::Heartbeat() {
  for (int shard = 0; shard < std::ssize(shards_); ++shard) {
    Member& member = shards_[shard];
    if (member.claim && member.liveness.silent()) {
      events_.Note("server ", shard, " is silent, and another process takes its place");
      out_.Close(*member.link);
      Unassign(member);
    }
    if (member.link) member.liveness.Ping(out_, *member.link);
  }
}

bool ShardSet::anyone_leaving() const { return std::ranges::any_of(shards_, &Member::leaving); }

void ShardSet::DismissLeavers() {
  for (Member& member : shards_) {
    if (!member.leaving) continue;
    out_.SendEnd(*member.link,
                 absl::CancelledError("interrupted; the job waits for this server to come back"));
    out_.Close(*member.link);
    broken_ = true;
    Unassign(member);
  }
}

std::optional<ShardSet::Absence> ShardSet::LongestAbsence() const {
  std::optional<Absence> longest;
  // A server with nothing to do is awaited once, so that it learns of the job's end.
  for (int i = 0; std::cmp_less(i, generation_ == 0 ? shards_.size() : owners_); ++i) {
    const Member& member = shards_[i];
    if (member.link) continue;
    if (!longest || member.absent_since < longest->since) longest = {i, member.absent_since};
  }
  return longest;
}

bool ShardSet::AnyoneSilent() const {
  return std::ranges::any_of(owners(),
                             [](const Member& member) { return member.liveness.silent(); });
}

std::string ShardSet::WaitingFor() const {
  if (const std::optional<Absence> absence = LongestAbsence()) {
    return absl::StrCat("server ", absence->shard);
  }
  for (size_t i = 0; i < owners_; ++i) {
    if (const Liveness& liveness = shards_[i].liveness; liveness.silent()) {
      return absl::StrCat("server ", i, ", silent for ",
                          std::llround(liveness.SecondsSinceHeard(out_.now())), " s");
    }
  }
  for (int i = 0; std::cmp_less(i, owners_); ++i) {
    if (!HasLoaded(i)) return absl::StrCat("server ", i, " to load its weights");
  }
  return "";
}

void ShardSet::SetUp(proto::Setup setup, const proto::Manifest* checkpoint) {
  if (checkpoint != nullptr) {
    *setup.mutable_checkpoint() = checkpoint->id();
    *setup.mutable_state() = checkpoint->history().state();
  }
  generation_ = setup.generation();
  broken_ = holding_ = false;
  first_version_ = Version(setup.checkpoint().version());
  end_ = Version(setup.steps());
  limit_.Clear();
  for (int shard = 0; Member& member : owners()) {
    member.version.reset();
    proto::Setup& own = *out_.Send(*member.link).mutable_setup() = setup;
    if (checkpoint == nullptr) continue;
    if (checkpoint->has_rows())
      *own.mutable_rows() = ShareOf(checkpoint->rows(), layout_, shard++, servers());
    for (const ChunkId chunk : member.chunks)
      *own.add_chunks() = checkpoint->chunks(static_cast<int>(chunk.value()));
  }
}

void ShardSet::SendFirstWeights(ChunkId chunk, Payload data) {
  // A shard that has lost its link before it has all will come back for another Setup.
  if (const std::optional<LinkId> link = shards_[OwnerOf(chunk)].link)
    Encode(Version(0), chunk, *out_.Send(*link, std::move(data)).mutable_chunk());
}

void ShardSet::WhenSent(const std::function<void()>& then) {
  const auto waiting = std::make_shared<int>();
  for (const Member& member : owners()) {
    if (!member.link) continue;
    ++*waiting;
    out_.WhenSent(*member.link, [waiting, then] {
      if (--*waiting == 0) then();
    });
  }
}

absl::Status ShardSet::OnLoaded(int shard, const proto::Loaded& loaded) {
  if (broken_ || loaded.generation() != generation_) return absl::OkStatus();
  if (!loaded.error().empty()) {
    broken_ = true;
    return absl::DataLossError(absl::StrCat("server ", shard, ": ", Printable(loaded.error())));
  }
  Member& member = shards_[shard];
  if (!member.version) member.version = first_version_;
  member.embeddings = loaded.embeddings();
  return absl::OkStatus();
}

bool ShardSet::serving() const {
  return !broken_ && std::ranges::all_of(
                         owners(), [](const Member& member) { return member.version.has_value(); });
}

absl::Status ShardSet::OnProgress(int shard, const proto::Progress& progress) {
  const Version version(progress.version());
  Member& member = shards_[shard];
  if (version < *member.version || version > end_) {
    return Malformed(absl::StrCat("a shard cannot have reached version ", version));
  }
  member.version = version;
  member.embeddings = progress.embeddings();
  return absl::OkStatus();
}

Version ShardSet::version() const {
  Version reached = end_;
  for (const Member& member : owners()) reached = std::min(reached, *member.version);
  return reached;
}

std::optional<int64_t> ShardSet::FirstMissing() const {
  const Step step = version();
  std::optional<int64_t> first;
  for (const Member& member : owners()) {
    if (member.version != step) continue;
    if (Step(member.report.step()) != step) return std::nullopt;
    first = std::min(first.value_or(member.report.first_missing()), member.report.first_missing());
  }
  return first;
}

void ShardSet::Limit(proto::Limit limit) {
  if (limit.SerializeAsString() == limit_.SerializeAsString()) return;
  limit_ = std::move(limit);
  proto::Header header;
  *header.mutable_limit() = limit_;
  Broadcast(header);
}

absl::Status ShardSet::OnMeasured(int shard, const proto::Measured& measured,
                                  GradientClipper& clipper) {
  ASSIGN_OR_RETURN(const auto verdict, clipper.Add(measured, shard, servers()));
  if (!verdict) return absl::OkStatus();
  proto::Header header;
  *header.mutable_verdict() = *verdict;
  Broadcast(header);
  return absl::OkStatus();
}

void ShardSet::Hold() {
  holding_ = true;
  for (Member& member : owners()) member.newest.reset();
  proto::Header header;
  header.mutable_hold()->set_snapshot(++snapshots_);
  Broadcast(header);
}

void ShardSet::OnHeld(int shard, const proto::Held& held) {
  if (held.snapshot() == snapshots_) shards_[shard].newest = Version(held.newest());
}

std::optional<ShardSet::Held> ShardSet::held() const {
  if (!holding_) return std::nullopt;
  Version newest = version();
  for (const Member& member : owners()) {
    if (!member.newest) return std::nullopt;
    newest = std::max(newest, *member.newest);
  }
  return Held{.snapshot = snapshots_, .to_pin = std::max(version(), newest - 1), .to_save = newest};
}

void ShardSet::Release(proto::Release release) {
  if (!std::exchange(holding_, false)) return;
  release.set_snapshot(snapshots_);
  const proto::StoredRows rows = release.rows();
  release.clear_rows();
  for (int shard = 0; std::cmp_less(shard, owners_); ++shard) {
    if (release.has_rows_since())
      *release.mutable_rows() = ShareOf(rows, layout_, shard, servers());
    if (const auto link = shards_[shard].link) *out_.Send(*link).mutable_release() = release;
  }
}

void ShardSet::Fetch(const proto::Fetch& fetch) {
  std::map<int, proto::Fetch> by_shard;
  for (const int64_t chunk : fetch.chunks()) by_shard[OwnerOf(ChunkId(chunk))].add_chunks(chunk);
  for (const proto::RowPage& page : fetch.pages()) {
    const EmbeddingTable& table = layout_.embeddings()[page.table()];
    *by_shard[table.OwnerOf(table.BucketOf(page.first()), servers())].add_pages() = page;
  }
  for (int shard = 0; fetch.row_counts() && shard < servers(); ++shard)
    by_shard[shard].set_row_counts(true);
  for (auto& [shard, own] : by_shard) {
    own.set_snapshot(fetch.snapshot());
    own.set_request(fetch.request());
    own.set_ema(fetch.ema());
    if (const auto link = shards_[shard].link) *out_.Send(*link).mutable_fetch() = std::move(own);
  }
}

void ShardSet::Unpin(int64_t snapshot) {
  proto::Header header;
  header.mutable_unpin()->set_snapshot(snapshot);
  Broadcast(header);
}

void ShardSet::Prune(const proto::Prune& prune) {
  proto::Header header;
  *header.mutable_prune() = prune;
  Broadcast(header);
}

void ShardSet::Broadcast(const proto::Header& header) {
  for (const Member& member : owners()) {
    if (member.link) out_.Send(*member.link) = header;
  }
}

double ShardSet::ApplySeconds() const {
  double most = 0;
  for (const Member& member : shards_) most = std::max(most, member.report.apply_seconds());
  return most;
}

void ShardSet::DescribeEmbeddings(proto::JobStatus& status) const {
  // A peer's figures may be anything.
  const auto plus = [](int64_t sum, int64_t more) {
    return sum + std::clamp<int64_t>(more, 0, int64_t{1} << 50);
  };
  for (int index = 0; const EmbeddingTable& table : layout_.embeddings()) {
    proto::EmbeddingStatus& sum = *status.add_embeddings();
    sum.set_name(table.name());
    sum.set_features(table.features());
    for (const Member& member : shards_) {
      if (index >= member.embeddings.size()) continue;
      const proto::EmbeddingStatus& own = member.embeddings[index];
      sum.set_rows(plus(sum.rows(), own.rows()));
      sum.set_bytes(plus(sum.bytes(), own.bytes()));
      sum.set_touched_rows(plus(sum.touched_rows(), own.touched_rows()));
      sum.set_counted_ids(plus(sum.counted_ids(), own.counted_ids()));
    }
    ++index;
  }
}

void ShardSet::Describe(proto::JobStatus& status) const {
  DescribeEmbeddings(status);
  for (const Member& member : shards_) {
    proto::ServerStatus& entry = *status.add_servers();
    entry.set_shard(status.servers_size() - 1);
    entry.set_address(member.address);
    entry.set_connected(member.link.has_value());
    entry.set_chunks(std::ssize(member.chunks));
    entry.set_version(member.version.value_or(first_version_).value());
    entry.set_bytes(FloatBytes(layout_.SizeOfChunks(member.chunks)));
    entry.set_memory(member.report.memory());
    if (!member.address.empty()) {
      entry.set_last_heard_seconds(member.liveness.SecondsSinceHeard(out_.now()));
    }
  }
}

}  // namespace tally
