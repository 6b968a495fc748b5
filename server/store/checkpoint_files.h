#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/file_system.h"
#include "common/base/ids.h"
#include "common/numbers/floats.h"
#include "common/numbers/layout.h"
#include "proto/link.pb.h"
#include "server/optimizer/optimizer.h"

namespace tally {

// All that a checkpoint holds of one chunk.
struct ChunkState {
  ChunkId id;
  Payload weights;
  OptimizerState optimizer;
  Payload best;  // Empty unless the job keeps its best weights, and has some.
  // As many earlier versions as the job's staleness, newest first; none if the chunk is frozen.
  // Version 0 stands for any before it.
  std::vector<Payload> past;
  bool frozen = false;  // It is the same in every checkpoint of the run.
};

// What the manifests in a folder say. Whether their pieces are whole shows when they are read.
struct FoundCheckpoints {
  std::vector<proto::Manifest> manifests;  // In ascending order of number, and of version.
  std::vector<std::string> damage;         // Why others could not be read.
  int64_t last_number = 0;                 // Of any manifest, damaged or not.
};

// Whether it has the layout's embedding tables, with each file's segments in order.
bool Fits(const proto::StoredRows& rows, const Layout& layout);

// Reads and writes the format of docs/checkpoints.md. Every call may wait for the disk.
class CheckpointFiles {
 public:
  // Raise it with any change that an earlier release would misread.
  static constexpr uint32_t kFormat = 3;
  // The file of hooks' decisions, among the checkpoints. It is never pruned.
  static constexpr std::string_view kJournal = "journal";

  // See RunStore::StageFolder.
  static Path StageFolder(const Path& run_folder, int stage);

  // Keeps a reference to `disk`.
  CheckpointFiles(FileSystem& disk, const Path& run_folder)
      : disk_(&disk), folder_(run_folder / "checkpoints") {}

  // Those of a program's later job, if these are its first's.
  CheckpointFiles ForStage(int stage) const;

  FileSystem& disk() const { return *disk_; }
  const Path& folder() const { return folder_; }
  Path ManifestPath(const proto::CheckpointId& id) const;
  Path PiecePath(const proto::CheckpointId& id, int shard) const;
  Path RowsPath(const proto::CheckpointId& id, int shard) const;

  // Frozen chunks go into a file of the run's instead, unless one in this folder has them intact.
  absl::StatusOr<std::vector<proto::StoredChunk>> WritePiece(
      const proto::CheckpointId& id, int shard, absl::Span<const ChunkState> chunks) const;
  // The same in steps, for a piece that is not in memory. Stops at the first error of `chunk_at`.
  absl::StatusOr<std::vector<proto::StoredChunk>> WritePiece(
      const proto::CheckpointId& id, int shard, int64_t count,
      absl::FunctionRef<absl::StatusOr<ChunkState>(int64_t)> chunk_at) const;
  // Only once every piece is written.
  absl::Status Commit(const proto::Manifest& manifest) const;
  // Frozen chunks stay, unless the run's only checkpoint has failed.
  void Prune(const proto::Prune& prune) const;
  // Writes those frozen chunks anew that this folder has lost, if `first_weights` still has the
  // same. Returns how many.
  absl::StatusOr<int64_t> MendFrozen(
      const proto::Manifest& manifest,
      absl::FunctionRef<absl::StatusOr<Payload>(ChunkId)> first_weights) const;

  // Fails on a manifest from a later release, which is not damage and must not be pruned as such.
  absl::StatusOr<FoundCheckpoints> Find() const;
  absl::StatusOr<ChunkState> ReadChunk(const proto::CheckpointId& id,
                                       const proto::StoredChunk& stored) const;

 private:
  absl::StatusOr<proto::Manifest> ReadManifest(const Path& path) const;

  FileSystem* disk_;
  Path folder_;
};

}  // namespace tally
