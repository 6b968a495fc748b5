#include "common/storage/folder_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "common/base/file_system.h"

namespace tally {
namespace {

// Of an error that has just set errno.
absl::Status Lasting(const absl::Status& status) {
  if (!absl::IsUnavailable(status)) return status;
  const absl::StatusCode code = errno == ENOENT   ? absl::StatusCode::kNotFound
                                : errno == EEXIST ? absl::StatusCode::kAlreadyExists
                                                  : absl::StatusCode::kAborted;
  return {code, status.message()};
}

template <typename Value>
absl::StatusOr<Value> Lasting(absl::StatusOr<Value> result) {
  if (result.ok()) return result;
  return Lasting(result.status());
}

absl::Status MakeParent(const Path& file) {
  const absl::Status made = FileSystem::Real().MakeFolder(file.parent_path());
  return made.ok() ? made : absl::AbortedError(made.message());
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FolderStore::List(const Path& folder) {
  return Lasting(FileSystem::Real().List(folder));
}

absl::StatusOr<ObjectStore::Object> FolderStore::Stat(const Path& file) {
  struct stat facts{};
  if (stat(file.c_str(), &facts) != 0) return Lasting(FileError("read", file));
  return Object{file.filename(), facts.st_size,
                absl::StrCat(facts.st_ino, " ", facts.st_mtim.tv_sec, " ", facts.st_mtim.tv_nsec)};
}

absl::StatusOr<std::string> FolderStore::Read(const Path& file, Range bytes) {
  // Through one descriptor, since the file may be replaced meanwhile.
  ASSIGN_OR_RETURN(const File opened, Lasting(File::Open(file, O_RDONLY)));
  const int64_t size = lseek(opened.descriptor(), 0, SEEK_END);
  std::string read(std::max<int64_t>(std::min(size, bytes.hi) - bytes.lo, 0), '\0');
  for (int64_t done = 0; done < std::ssize(read);) {
    const ssize_t count =
        pread(opened.descriptor(), read.data() + done, read.size() - done, bytes.lo + done);
    if (count < 0) return Lasting(FileError("read", file));
    if (count == 0) read.resize(done);
    done += count;
  }
  return read;
}

absl::Status FolderStore::Create(const Path& file, const std::string& bytes) {
  RETURN_IF_ERROR(MakeParent(file));
  ASSIGN_OR_RETURN(const PendingFile draft, Lasting(PendingFile::Create(file, Readers::kOwner)));
  RETURN_IF_ERROR(Lasting(draft.Write(bytes)));
  RETURN_IF_ERROR(Lasting(FileSystem::Real().Sync(draft.draft_path())));
  // Unlike a rename, this replaces nothing, even over NFS.
  if (link(draft.draft_path().c_str(), file.c_str()) != 0) return Lasting(FileError("write", file));
  return Lasting(FileSystem::Real().Sync(file.parent_path()));
}

absl::Status FolderStore::Replace(const Path& file, const std::string& bytes) {
  return Lasting(WriteFile(file, absl::Cord(bytes), Readers::kOwner));
}

absl::Status FolderStore::Remove(const Path& file, const std::string& version) {
  ASSIGN_OR_RETURN(const Object present, Stat(file));
  if (version.empty() || version == present.version) FileSystem::Real().Remove(file);
  return absl::OkStatus();
}

absl::StatusOr<ObjectStore::Upload> FolderStore::BeginUpload(const Path& file) {
  std::random_device random;
  Upload upload{file, absl::StrCat(absl::Hex(random()), absl::Hex(random()))};
  RETURN_IF_ERROR(MakeParent(scratch_ / upload.id));
  RETURN_IF_ERROR(Lasting(File::Open(scratch_ / upload.id, O_WRONLY | O_CREAT | O_EXCL).status()));
  return upload;
}

absl::StatusOr<std::string> FolderStore::UploadPart(const Upload& upload, int /*number*/,
                                                    const absl::Cord& bytes) {
  ASSIGN_OR_RETURN(const File draft,
                   Lasting(File::Open(scratch_ / upload.id, O_WRONLY | O_APPEND)));
  for (const std::string_view piece : bytes.Chunks()) RETURN_IF_ERROR(Lasting(draft.Write(piece)));
  return "";
}

absl::Status FolderStore::CompleteUpload(const Upload& upload,
                                         absl::Span<const std::string> /*receipts*/) {
  FileSystem& disk = FileSystem::Real();
  RETURN_IF_ERROR(MakeParent(upload.file));
  RETURN_IF_ERROR(Lasting(disk.Sync(scratch_ / upload.id)));
  RETURN_IF_ERROR(Lasting(disk.Rename(scratch_ / upload.id, upload.file)));
  return Lasting(disk.Sync(upload.file.parent_path()));
}

absl::Status FolderStore::AbortUpload(const Upload& upload) {
  const Path draft = scratch_ / upload.id;
  return unlink(draft.c_str()) == 0 ? absl::OkStatus() : Lasting(FileError("delete", draft));
}

absl::StatusOr<std::vector<ObjectStore::Upload>> FolderStore::ListUploads(const Path& /*folder*/) {
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, List(scratch_));
  std::vector<Upload> uploads;
  uploads.reserve(ids.size());
  for (const std::string& id : ids) uploads.push_back({scratch_ / id, id});
  return uploads;
}

}  // namespace tally
