#include "data/files/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "data/files/digest.h"
#include "data/files/progress.h"
#include "zlib.h"

namespace tally {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr size_t kChecksumBytes = 64;

Path FromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? Path() : Path(value);
}

Path CacheRoot() {
  if (Path root = FromEnvironment("TALLY_CACHE"); !root.empty()) return root;
  if (const Path caches = FromEnvironment("XDG_CACHE_HOME"); !caches.empty()) {
    return caches / "tally";
  }
  return FromEnvironment("HOME") / ".cache/tally";
}

// False on a file system without locks, where several processes may then do the same work.
bool Lock(const File& file) {
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) return false;
  std::cerr << "waiting for another process to put the data in the cache\n";
  return flock(file.descriptor(), LOCK_EX) == 0;
}

// Those of processes that were killed while they wrote the file.
void RemoveDrafts(const Path& path) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(path.parent_path(), ignored)) {
    if (entry.path().extension() == ".part" && entry.path().stem().stem() == path.filename()) {
      std::filesystem::remove(entry, ignored);
    }
  }
}

Path LockOf(const Path& path) { return path.string() + ".lock"; }

// A file of the cache ends in this. It covers the name, so that no file can stand in for another.
std::string ChecksumOf(const Path& path, std::string_view contents) {
  return Sha256(path.filename().string() + Digest(contents));
}

absl::Status Inflate(const MappedFile& file, const PendingFile& target, const FormatCheck& check) {
  static constexpr int kGzipWindow = MAX_WBITS + 16;
  const std::string name = file.path().string();
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWindow) != Z_OK) return absl::InternalError("zlib does not start");
  const absl::Cleanup end_stream = [&] { inflateEnd(&stream); };

  Unpacker unpacker(target, check);
  std::string_view packed = file.bytes();
  std::vector<char> block(size_t{1} << 20);
  int code = Z_OK;
  Progress progress("unpacking " + file.path().filename().string(), std::ssize(packed));
  // zlib's own gzread can take a file that ends early for a whole one.
  while (code == Z_OK) {
    progress.Show(std::ssize(file.bytes()) - std::ssize(packed));
    const size_t offered = std::min(packed.size(), block.size());
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    code = inflate(&stream, Z_NO_FLUSH);
    packed.remove_prefix(offered - stream.avail_in);
    RETURN_IF_ERROR(
        Prefixed(name, unpacker.Write({block.data(), block.size() - stream.avail_out})));
    // Parallel compressors write several members.
    if (code == Z_STREAM_END && packed.starts_with(kGzipMagic)) code = inflateReset(&stream);
  }
  RETURN_IF_ERROR(file.CheckUnchanged());
  if (code == Z_STREAM_END) return Prefixed(name, unpacker.Finish());
  return InputError(name, code == Z_BUF_ERROR ? " is truncated" : " is damaged",
                    " and cannot be unpacked; copy or download it again");
}

}  // namespace

absl::StatusOr<Path> CacheFolder(const Path& name) {
  Path folder = CacheRoot() / name;
  if (const absl::Status made = MakeFolder(folder); !made.ok()) {
    return absl::UnavailableError(
        absl::StrCat(made.message(), "; set TALLY_CACHE to a folder that you may write"));
  }
  return folder;
}

absl::Status Provide(const Path& path, absl::FunctionRef<bool()> is_whole, MakeFile make) {
  if (Exists(path)) {
    if (is_whole()) return absl::OkStatus();
    std::cerr << "warning: " + Printable(path.string()) + " is damaged, and is made again\n";
  }
  ASSIGN_OR_RETURN(const File lock, File::Open(LockOf(path), O_RDWR | O_CREAT));
  if (Lock(lock)) RemoveDrafts(path);
  if (is_whole()) return absl::OkStatus();
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path));
  absl::Status made = make(file);
  // Whoever waits for the lock has the same wrong input, and makes nothing of it either.
  if (absl::IsInvalidArgument(made) && !Exists(path)) unlink(lock.path().c_str());
  return made.ok() ? file.Commit() : made;
}

absl::StatusOr<MappedFile> Cached(const Path& folder, std::string_view key, MakeFile make) {
  ASSIGN_OR_RETURN(Path path, CacheFolder(folder));
  // The first release may share the cache. Its files have no checksum, and other names.
  path /= Sha256(absl::StrCat("with checksum ", key));
  absl::StatusOr<MappedFile> file;
  const auto is_whole = [&] {
    file = MappedFile::Open(path);
    if (!file.ok() || file->bytes().size() < kChecksumBytes) return false;
    const std::string_view all = file->bytes();
    file->RemoveSuffix(kChecksumBytes);
    return all.ends_with(ChecksumOf(path, file->bytes()));
  };
  bool is_new = false;
  RETURN_IF_ERROR(Provide(path, is_whole, [&](const PendingFile& target) -> absl::Status {
    is_new = true;
    RETURN_IF_ERROR(make(target));
    ASSIGN_OR_RETURN(const MappedFile draft, MappedFile::Open(target.draft_path()));
    return target.Write(ChecksumOf(path, draft.bytes()));
  }));
  if (!is_new || is_whole()) return file;
  return absl::DataLossError(absl::StrCat(
      path.string(), " does not read back as it was written; set TALLY_CACHE to another disk"));
}

absl::StatusOr<Path> CachedDownload(const std::string& sha256, MakeFile download) {
  ASSIGN_OR_RETURN(Path path, CacheFolder("downloads"));
  path /= sha256;
  const auto is_whole = [&] {
    const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
    if (!file.ok()) return false;
    // The lock marks a file that is meant to match. A user may put another in its place, such as
    // the same data packed anew.
    if (Sha256(file->bytes()) == sha256) {
      File::Open(LockOf(path), O_RDWR | O_CREAT).IgnoreError();
      return true;
    }
    if (Exists(LockOf(path))) return false;
    std::cerr << "warning: " + Printable(path.string()) +
                     " was put there by hand, and does not have that checksum\n";
    return true;
  };
  RETURN_IF_ERROR(Provide(path, is_whole, download));
  return path;
}

absl::Status Unpacker::Write(std::string_view bytes) {
  RETURN_IF_ERROR(target_.Write(bytes));
  written_ += bytes.size();
  if (written_ < check_at_) return absl::OkStatus();
  check_at_ = 2 * written_;
  return Check(/*is_whole=*/false);
}

absl::Status Unpacker::Check(bool is_whole) const {
  ASSIGN_OR_RETURN(const MappedFile draft, MappedFile::Open(target_.draft_path()));
  return check_(draft.bytes(), is_whole);
}

absl::Status CheckNotBlank(std::string_view bytes, bool is_whole) {
  if (is_whole || bytes.find_first_not_of('\0') != std::string_view::npos) return absl::OkStatus();
  return InputError("its first ", Bytes(std::ssize(bytes)),
                    " are nothing but zeros; is it the right file?");
}

absl::Status Gunzip(const Path& source, const PendingFile& target, const FormatCheck& check) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(source));
  return Inflate(file, target, check);
}

absl::StatusOr<MappedFile> MapUnpacked(const Path& path, const FormatCheck& check) {
  ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path));
  if (!file.bytes().starts_with(kGzipMagic)) return file;
  return Cached("unpacked", Sha256(file.bytes()),
                [&](const PendingFile& target) { return Inflate(file, target, check); });
}

}  // namespace tally
