#include "data/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"

namespace tally {
namespace {

// What to say if a page of a mapping is gone, by the mapping's end.
struct BusErrorMessages {
  std::mutex mutex;
  std::map<const char*, std::string> messages;
};

BusErrorMessages& Messages() {
  static absl::NoDestructor<BusErrorMessages> all;
  return *all;
}

// The kernel has no other way to say so. The signal goes to the thread that has read the page,
// which therefore does not hold the mutex.
void ReportLostPage(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  BusErrorMessages& all = Messages();
  all.mutex.lock();
  const auto found = all.messages.upper_bound(static_cast<const char*>(fault->si_addr));
  const std::string_view message = found == all.messages.end()
                                       ? std::string_view("\ntally: bus error\n")
                                       : std::string_view(found->second);
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

int64_t Nanoseconds(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

MappedFile::Stamp StampOf(const struct stat& facts) {
  return {facts.st_dev, facts.st_ino, facts.st_size, Nanoseconds(facts.st_mtim),
          Nanoseconds(facts.st_ctim)};
}

}  // namespace

class MappedFile::Mapping {
 public:
  // `start` is null for an empty file.
  Mapping(File file, Stamp stamp, char* start)
      : file_(std::move(file)), stamp_(stamp), start_(start) {
    if (start_ == nullptr) return;
    const std::scoped_lock lock(Messages().mutex);
    Messages().messages[start_ + stamp_.size] = absl::StrCat(
        "\ntally: ", Printable(file_.path().string()),
        " was truncated or became unreadable while in use; restore it and run again\n");
    struct sigaction action{};
    action.sa_sigaction = ReportLostPage;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, nullptr);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (start_ == nullptr) return;
    {
      const std::scoped_lock lock(Messages().mutex);
      Messages().messages.erase(start_ + stamp_.size);
    }
    munmap(start_, stamp_.size);
  }

  const File& file() const { return file_; }
  const Stamp& stamp() const { return stamp_; }

 private:
  File file_;
  Stamp stamp_;
  char* start_;
};

absl::StatusOr<MappedFile> MappedFile::Open(const Path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  absl::StatusOr<File> file = File::Open(path, O_RDONLY | O_NONBLOCK);
  if (!file.ok()) return InputError(file.status().message());
  struct stat facts{};
  if (fstat(file->descriptor(), &facts) != 0) return FileError("read", path);
  if (!S_ISREG(facts.st_mode)) return InputError(path.string(), " is not a regular file");

  const size_t size = facts.st_size;
  void* start =
      size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_SHARED, file->descriptor(), 0);
  if (start == MAP_FAILED) return FileError("map", path);
  MappedFile mapped;
  mapped.mapping_ =
      std::make_shared<const Mapping>(*std::move(file), StampOf(facts), static_cast<char*>(start));
  mapped.bytes_ = {static_cast<const char*>(start), size};
  return mapped;
}

const Path& MappedFile::path() const { return mapping_->file().path(); }

const MappedFile::Stamp& MappedFile::first_stamp() const { return mapping_->stamp(); }

MappedFile::Stamp MappedFile::PresentStamp() const {
  struct stat facts{};
  return fstat(mapping_->file().descriptor(), &facts) == 0 ? StampOf(facts) : Stamp();
}

absl::Status MappedFile::CheckUnchanged() const {
  const Stamp present = PresentStamp();
  return present.size == first_stamp().size && present.modified == first_stamp().modified
             ? absl::OkStatus()
             : ChangedInUse(path());
}

void MappedFile::Evict() const {
  if (!bytes_.empty()) madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

std::string MappedFile::Sha256() const {
  static constexpr size_t kBetweenEvictions = 16 << 20;
  Sha256Stream hash;
  for (size_t at = 0; at < bytes_.size(); at += kBetweenEvictions) {
    hash.Add(bytes_.substr(at, kBetweenEvictions));
    Evict();
  }
  return hash.Finish();
}

absl::Status ChangedInUse(const Path& path) {
  return absl::DataLossError(
      absl::StrCat(path.string(), " changed while in use; restore it and run again"));
}

}  // namespace tally
