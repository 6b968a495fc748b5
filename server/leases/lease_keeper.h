#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/protocol/machine.h"
#include "server/leases/lease_files.h"

namespace tally {

// One process's leases, as a machine. In each round it reads all of a run's leases, renews its own,
// and takes those that are free.
//
// It compares no two clocks. A lease has lapsed when it has read the same for enough rounds, so
// time in which the store was away, or this process stood still, does not count. If that judgement
// is wrong, the job loses time, and nothing else: see StoreFileSystem.
class LeaseKeeper final : public Machine {
 public:
  // Is called in the machine's turn.
  class Observer {
   public:
    virtual ~Observer() = default;
    // `is_takeover`: the job was under way.
    virtual void OnTaken(const ShardLease& lease, bool is_takeover) = 0;
    virtual void OnLost(int shard) = 0;
    // A node that holds fewer shards asks for this one. It is told once.
    virtual void OnWanted(int shard) = 0;
    // Shard 0 has a new holder, which may be this process.
    virtual void OnFirstServer(const ShardLease& lease) = 0;
    // Why the store does not answer; or empty, once it does again.
    virtual void OnTrouble(const std::string& /*cause*/) {}
    // The job is over, or this process cannot take part. It takes no more leases then.
    virtual void OnEnded(const absl::Status& outcome) = 0;
  };

  struct Options {
    // What its leases say of it. If it is no node, it takes shard 0 once, unless that is in use.
    ShardLease self;
    // Whether an address can be dialled only from its own host.
    bool (*is_loopback)(const std::string&) = [](const std::string& /*address*/) { return false; };
    absl::Duration patience = absl::InfiniteDuration();  // With the store.
  };

  static constexpr int kRoundsPerLease = 5;

  // Keeps a reference to `observer`.
  LeaseKeeper(LeaseFiles files, Options options, Observer& observer)
      : files_(std::move(files)), options_(std::move(options)), observer_(observer) {}

  // Call these in the machine's turn, as a continuation.
  void Release(const ShardLease& lease, ShardLease::State state);
  void TakeNoMore() { takes_ = false; }
  // Releases all, and finishes after one attempt to say so.
  void Leave();

 private:
  struct Sighting {
    ShardLease lease;
    bool is_wanted = false;
    int unchanged = 0;  // Rounds.
    bool was_renewed = false;
  };
  // What one task does, in this order.
  struct Errand {
    std::vector<ShardLease> release;
    std::vector<ShardLease> take;
    bool takes_one = false;
    std::optional<ShardLease> want;
    bool reads = true;
    std::vector<ShardLease> renew;  // Those that are still this process's.
  };
  using Leases = std::map<int, LeaseFiles::Present>;

  void OnStarted() override { round_at_ = now(); }
  void OnTick() override;
  void OnLinkUp(LinkId /*link*/) override {}
  void OnLinkDown(LinkId /*link*/, const std::string& /*reason*/) override {}
  absl::Status OnMessage(LinkId /*link*/, Message /*message*/) override { return absl::OkStatus(); }
  void OnBadMessage(LinkId /*link*/, const absl::Status& /*error*/) override {}
  void Advance() override;

  static absl::StatusOr<Leases> Run(const LeaseFiles& files, const Errand& errand);
  void Start(const Errand& errand, bool is_round);
  void OnRead(const Leases& leases, bool is_round);
  void See(const LeaseFiles::Present& present, bool is_round);
  void WatchFirstServer();
  absl::Status CheckFits(const ShardLease& first) const;
  // For how many rounds a shard has been this process's to take, less one. Negative if it is not.
  int RoundsFree(int shard) const;
  Errand Choose() const;
  std::optional<ShardLease> ChooseWanted() const;
  void SetTrouble(const std::string& cause);
  void End(const absl::Status& outcome);

  bool is_node() const { return options_.self.servers > 0; }
  absl::Duration period() const { return options_.self.duration / kRoundsPerLease; }

  const LeaseFiles files_;
  const Options options_;
  Observer& observer_;

  std::map<int, Sighting> seen_;  // By shard, as are the next three.
  std::map<int, ShardLease> held_;
  std::map<int, ShardLease> releasing_;
  std::map<int, int64_t> last_held_;  // Numbers.
  int64_t rounds_ = 0;
  int64_t first_server_ = 0;  // The number of the lease that the observer has heard of.
  int64_t earlier_end_ = 0;   // That of a lease which told of an end before this process came.
  bool is_under_way_ = false;

  bool takes_ = true;
  bool ended_ = false;
  bool leaving_ = false;
  absl::Time round_at_;
  std::optional<absl::Time> busy_since_;
  std::optional<absl::Time> trouble_since_;
};

}  // namespace tally
