#include "cluster/host/trace.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <iostream>

#include "absl/strings/str_format.h"
#include "common/base/errors.h"

namespace tally {
namespace {

constexpr std::string_view kStart = "[\n{\"ph\":\"M\",\"name\":\"process_name\"";
constexpr int64_t kMostEvents = 1'000'000;
constexpr size_t kBuffered = 64 << 10;

}  // namespace

absl::StatusOr<std::unique_ptr<Trace>> Trace::Open(const Path& path, std::string_view process,
                                                   bool fresh) {
  absl::StatusOr<File> file = File::Open(path, O_RDWR | O_CREAT | O_APPEND);
  if (!file.ok()) return InputError(file.status().message(), "; choose another --trace");
  std::string start(kStart.size(), '\0');
  const bool is_empty = pread(file->descriptor(), start.data(), start.size(), 0) <= 0;
  if (!is_empty && start != kStart) {
    return InputError(path.string(),
                      " is not a trace, and would be written over; choose another --trace");
  }
  if (fresh && ftruncate(file->descriptor(), 0) != 0) return FileError("write", path);
  RETURN_IF_ERROR(
      file->Write(absl::StrFormat("%s,\"pid\":%d,\"args\":{\"name\":\"%s\"}},\n",
                                  kStart.substr(fresh || is_empty ? 0 : 2), getpid(), process)));
  return std::make_unique<Trace>(*std::move(file));
}

void Trace::Add(const char* name, absl::Time begin, absl::Time end) {
  const std::scoped_lock lock(mutex_);
  if (++events_ > kMostEvents) return;
  absl::StrAppendFormat(
      &lines_, "{\"ph\":\"X\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d,\"ts\":%.3f,\"dur\":%.3f},\n",
      name, getpid(), syscall(SYS_gettid), absl::ToDoubleMicroseconds(begin - absl::UnixEpoch()),
      absl::ToDoubleMicroseconds(end - begin));
  if (lines_.size() >= kBuffered) Flush();
}

// A full disk must not end the job for the sake of its trace.
void Trace::Flush() {
  const absl::Status written = file_.Write(std::exchange(lines_, {}));
  if (written.ok()) return;
  events_ = kMostEvents;
  std::cerr << "warning: " + Printable(written.message()) + "; the trace ends here\n";
}

}  // namespace tally
