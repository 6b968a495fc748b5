#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "job/prepared_job.h"
#include "server/store/held_folder.h"
#include "server/store/run_store.h"

namespace tally {

// For a run that goes on, or is handed back, although its data may have been edited.
inline constexpr std::string_view kOnlySampled =
    "this run has stored no digest of its data, so only a sample of that can be compared";

// The folder that --out names, as processes share it: its lock, which job it belongs to, and where
// that listens. docs/commands.md lists its files. Once it is open, it is that folder whatever its
// name.
class RunFolder {
 public:
  // Creates and locks the folder. Refuses one that is in use.
  static absl::StatusOr<std::unique_ptr<RunFolder>> Open(const Path& path);
  // The same for a process that holds the lease of shard 0, with a `disk` that checks it. Keeps a
  // reference to that.
  static absl::StatusOr<std::unique_ptr<RunFolder>> OpenLeased(FileSystem& disk, const Path& path);
  ~RunFolder();

  // Records the job. Returns the checkpoints that it goes on from,
  // and refuses it if they are another job's. A model that is there stays until there is a new one.
  // A new job with a parent gets its first checkpoint here, as `new_run`, and notes on that.
  absl::StatusOr<FoundCheckpoints> Begin(PreparedJob& job, uint32_t new_run);
  // Records where its server listens, and the token if there is one, for the owner's eyes alone.
  // With a lease, it has nothing to add.
  absl::Status Announce(const std::string& address, const std::string& token);

  RunStore& store() { return store_; }
  FileSystem& disk() { return disk_; }
  bool is_leased() const { return held_ == nullptr; }
  // Its name, or its new one if it has been moved.
  Path Whereabouts() const { return is_leased() ? path() : held_->Whereabouts(); }

  // Refuses a folder that is locked, or in which a run would write over what is no run's.
  static absl::Status CheckUsable(FileSystem& disk, const Path& folder);
  // Whether a run may write a file or folder of that name, at the top of its own.
  static bool IsOfARun(std::string_view name);

  // Turns a job away from a folder that holds `what`.
  static absl::Status Refusal(const Path& folder, std::string_view what);
  // Does so unless `plan` can go on from the folder's newest checkpoint.
  static absl::Status CheckResumes(const Path& folder, const proto::Manifest& newest,
                                   const Plan& plan);

  // For other processes.
  static Path ModelPath(const Path& folder) { return folder / RunStore::kModel; }
  static Path TokenPath(const Path& folder);
  static Path AddressPath(const Path& folder);
  // Refuses a running job that is another user's.
  static absl::Status CheckOwner(const Path& folder);
  // The address of the job's server 0, while it runs.
  static std::optional<std::string> ReadAddress(const Path& folder);
  // How the job ended.
  static absl::StatusOr<proto::JobStatus> ReadOutcome(const Path& folder);

 private:
  explicit RunFolder(const Path& path)
      : held_(std::make_unique<HeldFolder>(path)), disk_(*held_), store_(disk_, path) {}
  RunFolder(FileSystem& disk, const Path& path) : disk_(disk), store_(disk_, path) {}

  const Path& path() const { return store_.folder(); }

  std::unique_ptr<HeldFolder> held_;
  FileSystem& disk_;
  RunStore store_;
  bool is_locked_ = false;
};

}  // namespace tally
