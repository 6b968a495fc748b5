#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file_system.h"
#include "common/base/ids.h"
#include "common/numbers/floats.h"

// The files that hold a run's frozen chunks, for all of its checkpoints. Each ends with an index,
// so that a server can find its chunks without a manifest, whichever server has written them.
// docs/checkpoints.md gives the format. Every call may wait for the disk.
namespace tally {

bool IsFrozenFile(std::string_view name, uint32_t run);

struct FrozenPlace {
  std::string file;
  int64_t offset;  // In bytes.
};

// Where the files in a folder say that they have each chunk. The bytes there may be damaged.
std::multimap<ChunkId, FrozenPlace> FindFrozenChunks(FileSystem& disk, const Path& folder,
                                                     uint32_t run);

// Writes one such file, of the chunks that it is given.
class FrozenFileWriter {
 public:
  // The file is called `scratch` until it is whole. Keeps a reference to `disk`.
  FrozenFileWriter(FileSystem& disk, Path scratch, uint32_t run);
  FrozenFileWriter(const FrozenFileWriter&) = delete;
  FrozenFileWriter& operator=(const FrozenFileWriter&) = delete;
  ~FrozenFileWriter();

  // Returns the chunk's offset.
  absl::StatusOr<int64_t> Add(ChunkId id, const Payload& weights, uint32_t crc32c);
  // Returns the file's name, which follows from its contents. Without a chunk, there is no file.
  absl::StatusOr<std::string> Publish();

 private:
  FileSystem& disk_;
  const Path scratch_;
  const uint32_t run_;
  std::vector<int64_t> index_;
  int64_t size_ = 0;
};

}  // namespace tally
