#include "data/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "common/errors.h"

namespace tally {
namespace {

// The kernel has no other way to say that a mapped page is gone.
void ReportLostPage(int /*signal*/) {
  static constexpr std::string_view kMessage =
      "\ntally: a data file was truncated or became unreadable while in use; "
      "restore it and run again\n";
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(1);
}

}  // namespace

absl::StatusOr<MappedFile> MappedFile::Open(const Path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const absl::StatusOr<File> file = File::Open(path, O_RDONLY | O_NONBLOCK);
  if (!file.ok()) return InputError(file.status().message());
  struct stat facts{};
  if (fstat(file->descriptor(), &facts) != 0) return FileError("read", path);
  if (!S_ISREG(facts.st_mode)) return InputError(path.string(), " is not a regular file");

  MappedFile mapped;
  mapped.size_ = facts.st_size;
  if (mapped.size_ == 0) return mapped;
  void* start = mmap(nullptr, mapped.size_, PROT_READ, MAP_SHARED, file->descriptor(), 0);
  if (start == MAP_FAILED) return FileError("map", path);
  mapped.start_ = {static_cast<const char*>(start),
                   [start, size = mapped.size_](const char*) { munmap(start, size); }};
  std::signal(SIGBUS, ReportLostPage);
  return mapped;
}

}  // namespace tally
