#include "server/leases/lease_keeper.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"

namespace tally {
namespace {

using State = ShardLease::State;

// An answer that takes so many rounds is worth a word.
constexpr int kSlowRounds = 3;

bool TellsOfAnEnd(const ShardLease& lease) {
  return lease.state == State::kDone || lease.state == State::kStopped;
}

}  // namespace

void LeaseKeeper::Release(const ShardLease& lease, State state) {
  const auto held = held_.find(lease.shard);
  if (held == held_.end() || held->second.number != lease.number) return;
  (releasing_[lease.shard] = held->second).state = state;
  held_.erase(held);
  round_at_ = now();
}

void LeaseKeeper::Leave() {
  while (!held_.empty()) Release(held_.begin()->second, State::kReleased);
  takes_ = false;
  leaving_ = true;
}

void LeaseKeeper::OnTick() {
  if (busy_since_ && !trouble_since_ && now() >= *busy_since_ + kSlowRounds * period())
    SetTrouble("no answer");
}

void LeaseKeeper::Advance() {
  if (busy_since_ || (!leaving_ && now() < round_at_)) return;
  Errand errand{.reads = !leaving_};
  for (const auto& [shard, lease] : releasing_) errand.release.push_back(lease);
  for (auto& [shard, lease] : held_) {
    ++lease.renewals;
    errand.renew.push_back(lease);
  }
  round_at_ = now() + period();
  out().WakeAt(round_at_);
  Start(errand, /*is_round=*/true);
}

absl::StatusOr<LeaseKeeper::Leases> LeaseKeeper::Run(const LeaseFiles& files,
                                                     const Errand& errand) {
  for (const ShardLease& lease : errand.release) RETURN_IF_ERROR(files.Rewrite(lease));
  for (const ShardLease& lease : errand.take) {
    const absl::Status created = files.Create(lease);
    if (absl::IsAlreadyExists(created)) continue;
    RETURN_IF_ERROR(created);
    if (errand.takes_one) break;
  }
  if (errand.want) RETURN_IF_ERROR(files.Want(*errand.want));
  if (!errand.reads) return Leases();
  ASSIGN_OR_RETURN(Leases leases, files.Read());
  for (const ShardLease& lease : errand.renew) {
    const auto present = leases.find(lease.shard);
    if (present != leases.end() && present->second.lease.number == lease.number)
      RETURN_IF_ERROR(files.Rewrite(lease));
  }
  return leases;
}

void LeaseKeeper::Start(const Errand& errand, bool is_round) {
  busy_since_ = now();
  out().WakeAt(now() + kSlowRounds * period());
  out().Start(
      {TaskKind::kDisk, "leases"}, [&files = files_, errand] { return Run(files, errand); },
      [this, errand, is_round](const absl::StatusOr<Leases>& leases) {
        busy_since_.reset();
        if (!errand.reads) return out().Finish(absl::OkStatus());
        SetTrouble(std::string(leases.status().message()));
        if (!leases.ok()) return;
        for (const ShardLease& lease : errand.release) releasing_.erase(lease.shard);
        OnRead(*leases, is_round);
      });
}

void LeaseKeeper::OnRead(const Leases& leases, bool is_round) {
  for (const auto& [shard, lease] : std::map(held_)) {
    const auto present = leases.find(shard);
    if (present != leases.end() && present->second.lease.number == lease.number) continue;
    held_.erase(shard);
    observer_.OnLost(shard);
  }
  std::erase_if(seen_, [&](const auto& entry) { return !leases.contains(entry.first); });
  for (const auto& [shard, present] : leases) See(present, is_round);
  WatchFirstServer();
  if (!is_round) return;
  ++rounds_;
  const Errand errand = takes_ ? Choose() : Errand();
  if (!errand.take.empty() || errand.want) Start(errand, /*is_round=*/false);
}

void LeaseKeeper::See(const LeaseFiles::Present& present, bool is_round) {
  const ShardLease& lease = present.lease;
  Sighting& sighting = seen_[lease.shard];
  const Sighting before = sighting;
  const bool is_same = lease.number == before.lease.number;
  sighting = {lease, present.is_wanted,
              lease == before.lease ? before.unchanged + (is_round ? 1 : 0) : 0,
              is_same && lease.state == State::kHeld && lease.renewals > before.lease.renewals};
  if (held_.contains(lease.shard)) {
    if (present.is_wanted && !before.is_wanted) observer_.OnWanted(lease.shard);
    return;
  }
  // Whatever the answer to its creation was.
  if (lease.holder != options_.self.holder || lease.number <= last_held_[lease.shard]) return;
  held_[lease.shard] = lease;
  last_held_[lease.shard] = lease.number;
  sighting.is_wanted = false;
  if (!takes_) return Release(lease, State::kReleased);
  if (!is_node()) takes_ = false;
  observer_.OnTaken(lease, is_under_way_);
}

void LeaseKeeper::WatchFirstServer() {
  if (!seen_.contains(0)) return;
  const Sighting& first = seen_.at(0);
  const ShardLease& lease = first.lease;
  if (TellsOfAnEnd(lease)) {
    if (rounds_ == 0) earlier_end_ = lease.number;
    if (lease.number == earlier_end_ || !is_node()) return;
    return End(lease.state == State::kDone
                   ? absl::OkStatus()
                   : absl::CancelledError("stopped; run the same command to resume"));
  }
  if (lease.state != State::kHeld) return;
  is_under_way_ = is_under_way_ || first.was_renewed;
  if (const absl::Status fits = CheckFits(lease); !fits.ok()) {
    // Its holder may be dead, and then this process's settings will count.
    if (first.was_renewed && takes_) End(fits);
  } else if (std::exchange(first_server_, lease.number) != lease.number) {
    observer_.OnFirstServer(lease);
  }
}

absl::Status LeaseKeeper::CheckFits(const ShardLease& first) const {
  const ShardLease& self = options_.self;
  if (first.holder == self.holder) return absl::OkStatus();
  if (!is_node() || first.servers == 0) {
    return InputError("another tally is running there, on ", first.host,
                      "; stop it, or choose another --out");
  }
  if (first.servers != self.servers) {
    return InputError("this node has --servers ", self.servers, ", but the job's nodes have ",
                      first.servers, "; give all the same");
  }
  if (first.job != self.job) {
    return InputError("the node on ", first.host,
                      " runs another job there; give all nodes the same job file and --set, with "
                      "the same data at the same paths, or choose another --out");
  }
  if (first.host != self.host &&
      (options_.is_loopback(first.address) || options_.is_loopback(self.address))) {
    return InputError("this node listens on ", self.address, " and the one on ", first.host, " on ",
                      first.address,
                      ", and no other host reaches loopback; give all --listen 0.0.0.0:7070 and "
                      "--tls DIR");
  }
  return absl::OkStatus();
}

int LeaseKeeper::RoundsFree(int shard) const {
  if (held_.contains(shard) || releasing_.contains(shard)) return -1;
  const auto found = seen_.find(shard);
  if (found == seen_.end()) return static_cast<int>(std::min<int64_t>(rounds_ - 1, INT32_MAX));
  const auto& [lease, is_wanted, unchanged, was_renewed] = found->second;
  // What it has handed over is first for others to take.
  if (lease.state != State::kHeld && lease.holder != options_.self.holder) return unchanged;
  const absl::Duration duration =
      std::clamp(lease.duration, options_.self.duration, absl::Hours(1));
  return unchanged - static_cast<int>(absl::Ceil(duration, period()) / period());
}

LeaseKeeper::Errand LeaseKeeper::Choose() const {
  // Nodes without a shard choose first, one each. A round later, all take what is left.
  Errand errand{.takes_one = held_.empty()};
  const bool knows_job = seen_.contains(0) && CheckFits(seen_.at(0).lease).ok();
  for (int shard = 0; shard < std::max(options_.self.servers, 1); ++shard) {
    const int rounds = RoundsFree(shard);
    if (rounds < (held_.empty() ? 0 : 1) || (shard > 0 && !knows_job)) continue;
    ShardLease& lease = errand.take.emplace_back(options_.self);
    lease.shard = shard;
    lease.number = seen_.contains(shard) ? seen_.at(shard).lease.number + 1 : 1;
  }
  if (errand.take.empty() && is_node() && knows_job) errand.want = ChooseWanted();
  return errand;
}

std::optional<ShardLease> LeaseKeeper::ChooseWanted() const {
  std::map<std::string, size_t> counts;
  std::optional<ShardLease> wanted;
  for (const auto& [shard, sighting] : seen_) {
    if (shard >= options_.self.servers) break;
    // One shard moves at a time.
    if (sighting.is_wanted || sighting.lease.state != State::kHeld) return std::nullopt;
    if (++counts[sighting.lease.holder] >= held_.size() + 2 && sighting.was_renewed)
      wanted = sighting.lease;
  }
  return wanted;
}

void LeaseKeeper::SetTrouble(const std::string& cause) {
  if (cause.empty() && !trouble_since_) return;
  observer_.OnTrouble(cause);
  if (cause.empty()) {
    trouble_since_.reset();
    return out().Log("the store answers again");
  }
  if (!trouble_since_) {
    trouble_since_ = now();
    out().Log(absl::StrCat("waiting for the store (", cause, ")"));
  }
  if (now() - *trouble_since_ < options_.patience) return;
  End(absl::UnavailableError(absl::StrCat("gave up after ", absl::FormatDuration(options_.patience),
                                          " of waiting for the store (", cause,
                                          "); check that it is up, or raise --patience")));
}

void LeaseKeeper::End(const absl::Status& outcome) {
  takes_ = false;
  if (!std::exchange(ended_, true)) observer_.OnEnded(outcome);
}

}  // namespace tally
