#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "cluster/host/host.h"
#include "cluster/host/reporter.h"
#include "common/base/file_system.h"
#include "server/leases/lease_keeper.h"

namespace tally {

// One process's dealings with a run that has leases. It keeps them on threads of their own, so that
// no upload delays a renewal. Thread-safe.
class LeasedRun final : private LeaseKeeper::Observer {
 public:
  struct Options {
    Path out;
    // Of a node. See ShardLease.
    int servers = 0;
    std::string job;
    absl::Duration lease = absl::Seconds(5);
    absl::Duration patience = absl::Minutes(10);
  };

  // Waits for the store, and refuses one that is not fit for leases.
  static absl::StatusOr<std::unique_ptr<LeasedRun>> Open(Options options, Reporter& reporter);
  ~LeasedRun() override { Leave(); }

  // One of these two follows. `address` is where others reach this process.
  // For a node. `observer` is called on other threads, until Leave.
  void Start(const std::string& address, LeaseKeeper::Observer& observer);
  // For any other process: takes shard 0, and gives its Files. Fails if the holder is alive.
  absl::StatusOr<std::unique_ptr<FileSystem>> TakeAlone(const std::string& address);

  // The run's files, as the holder of `lease` may use them. They must not outlive this. `on_lost`
  // is called before any of their calls fails because the lease is lost. Once `is_abandoned`, they
  // no longer wait for the store.
  absl::StatusOr<std::unique_ptr<FileSystem>> Files(const ShardLease& lease,
                                                    const std::function<void()>& on_lost,
                                                    const std::function<bool()>& is_abandoned);

  // Asks the store once.
  bool HasLost(const ShardLease& lease) const { return absl::IsNotFound(leases_.Check(lease)); }

  // See LeaseKeeper.
  void Release(const ShardLease& lease, ShardLease::State state);
  void TakeNoMore();
  void Leave();

  // Why the store does not answer; empty if it does.
  std::string trouble() const;

 private:
  LeasedRun(Options options, std::shared_ptr<ObjectStore> store,
            std::shared_ptr<ObjectStore> lease_store, Reporter& reporter);

  void OnTaken(const ShardLease& lease, bool is_takeover) override;
  void OnLost(int shard) override;
  void OnWanted(int shard) override;
  void OnFirstServer(const ShardLease& lease) override;
  void OnTrouble(const std::string& cause) override;
  void OnEnded(const absl::Status& outcome) override;

  void StartKeeper(const std::string& address);

  const Options options_;
  const std::shared_ptr<ObjectStore> store_;
  const std::shared_ptr<ObjectStore> lease_store_;
  const LeaseFiles leases_;
  Reporter& reporter_;
  LeaseKeeper::Observer* node_ = nullptr;

  mutable std::mutex mutex_;
  std::condition_variable decided_;
  std::string trouble_;
  std::optional<absl::StatusOr<ShardLease>> alone_;

  absl::Notification left_;
  Host host_;
  LeaseKeeper* keeper_ = nullptr;
  Runner* runner_ = nullptr;
};

// A run's files for a server that is no node and not the first. Its files have names of their own.
absl::StatusOr<std::unique_ptr<FileSystem>> FilesWithoutLease(const Path& out,
                                                              absl::Duration patience);

}  // namespace tally
