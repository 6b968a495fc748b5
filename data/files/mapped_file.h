#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/files.h"

namespace tally {

// A file's bytes, paged in by the kernel as they are read. Copies share the mapping.
//
// If the file is written over, the bytes change with it. If it shrinks, reading it ends the process
// with exit code 1 and a message that names it.
class MappedFile {
 public:
  // What the file system says of a file. Times are in nanoseconds.
  struct Stamp {
    uint64_t device = 0;
    uint64_t inode = 0;
    int64_t size = 0;
    int64_t modified = 0;  // Any program can set this one.
    int64_t changed = 0;   // This one also follows its name and its permissions.

    friend bool operator==(const Stamp&, const Stamp&) = default;
  };

  static absl::StatusOr<MappedFile> Open(const Path& path);

  std::string_view bytes() const { return bytes_; }
  void RemoveSuffix(size_t count) { bytes_.remove_suffix(count); }

  // The rest is for one that Open has made.
  const Path& path() const;
  const Stamp& first_stamp() const;
  // Of the file that was opened, whatever has its name by now. All zero if that is lost.
  Stamp PresentStamp() const;
  // Fails if it has been written to since it was opened.
  absl::Status CheckUnchanged() const;
  // Takes the pages that have been read out of this process's memory. They come back if read again.
  void Evict() const;
  // Of its bytes. It holds only a few pages at a time.
  std::string Sha256() const;

 private:
  class Mapping;

  std::shared_ptr<const Mapping> mapping_;
  std::string_view bytes_;
};

absl::Status ChangedInUse(const Path& path);

}  // namespace tally
