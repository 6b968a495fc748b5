#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/storage/buckets.h"
#include "common/storage/object_store.h"

namespace tally {

// A process's right to serve one shard of a run, and to write its files. That of shard 0 covers the
// coordinator too.
struct ShardLease {
  enum class State : uint8_t {
    kHeld,
    kReleased,
    // Released, with word to the other nodes that the job is over.
    kDone,
    kStopped,
  };

  int shard = 0;
  int64_t number = 0;  // Each holder of the shard has a higher one than all before.
  State state = State::kHeld;
  std::string holder;  // No other process has the same.
  std::string host;
  std::string address;
  int servers = 0;          // Or 0, if the holder is no node.
  std::string job;          // A hash of a node's job file and its data.
  absl::Duration duration;  // It lapses unless it is renewed within this time.
  int64_t renewals = 0;

  bool operator==(const ShardLease&) const = default;
};

// The one that holds a run's folder.
absl::StatusOr<std::shared_ptr<ObjectStore>> OpenStore(const Path& run_folder,
                                                       Timeout timeout = Timeout::kLong);

// The leases of a run, in its store. docs/nodes.md gives their format. Each has a file of its own,
// which one process creates, and which is never deleted. Every call is one attempt.
class LeaseFiles {
 public:
  static constexpr std::string_view kFolder = ".leases";

  struct Present {
    ShardLease lease;
    bool is_wanted = false;
  };

  // Keeps a reference to `store`.
  LeaseFiles(ObjectStore& store, Path run_folder) : store_(&store), run_(std::move(run_folder)) {}

  // Whether processes keep each other out of that folder with leases, and not with a lock.
  static bool AreUsedIn(const Path& run_folder);
  // The address of the holder of shard 0, unless it has let go. It may be dead.
  static std::optional<std::string> ReadAddress(const Path& run_folder);

  // Refuses a store that cannot keep two holders apart. No other call has the same `name`.
  absl::Status CheckStore(const std::string& name) const;

  // Each shard's lease with the highest number.
  absl::StatusOr<std::map<int, Present>> Read() const;
  // AlreadyExists if another has come first. Only Read tells whether it has the highest number.
  absl::Status Create(const ShardLease& lease) const;
  absl::Status Rewrite(const ShardLease& lease) const;
  // Asks its holder to hand it over.
  absl::Status Want(const ShardLease& lease) const;

  // NotFound once there is a higher one.
  absl::Status Check(const ShardLease& lease) const;
  // For a new holder of shard 0, before it reads the run: see StoreFileSystem. `is_of_run` gets the
  // name of a file or folder at the top of the run's folder, which may hold other things too.
  absl::Status AbortUploads(const ShardLease& lease,
                            absl::FunctionRef<bool(std::string_view)> is_of_run) const;

 private:
  Path folder() const { return run_ / kFolder; }

  ObjectStore* store_;
  Path run_;
};

}  // namespace tally
