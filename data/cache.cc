#include "data/cache.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/errors.h"
#include "common/sha256.h"
#include "data/progress.h"
#include "zlib.h"

namespace tally {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";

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

}  // namespace

absl::StatusOr<Path> CacheFolder(const Path& name) {
  Path folder = CacheRoot() / name;
  if (const absl::Status made = MakeFolder(folder); !made.ok()) {
    return absl::UnavailableError(
        absl::StrCat(made.message(), "; set TALLY_CACHE to a folder that you may write"));
  }
  return folder;
}

absl::StatusOr<Path> Cached(const Path& folder, std::string_view name,
                            absl::FunctionRef<absl::Status(const PendingFile&)> make) {
  ASSIGN_OR_RETURN(Path path, CacheFolder(folder));
  path /= name;
  if (Exists(path)) return path;
  ASSIGN_OR_RETURN(const File lock, File::Open(path.string() + ".lock", O_RDWR | O_CREAT));
  if (Lock(lock)) RemoveDrafts(path);
  if (Exists(path)) return path;
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path));
  RETURN_IF_ERROR(make(file));
  RETURN_IF_ERROR(file.Commit());
  return path;
}

absl::Status DamagedInCache(const Path& path) {
  return absl::DataLossError(
      absl::StrCat(path.string(), " is damaged; delete it, and it is made again"));
}

// zlib's own gzread can take a file that ends early for a whole one.
absl::Status Gunzip(const Path& source, const PendingFile& target) {
  static constexpr int kGzipWindow = MAX_WBITS + 16;
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(source));
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWindow) != Z_OK) return absl::InternalError("zlib does not start");
  const absl::Cleanup end_stream = [&] { inflateEnd(&stream); };

  std::string_view packed = file.bytes();
  std::vector<char> block(size_t{1} << 20);
  int code = Z_OK;
  Progress progress("unpacking " + source.filename().string(), std::ssize(packed));
  while (code == Z_OK) {
    progress.Show(std::ssize(file.bytes()) - std::ssize(packed));
    const size_t offered = std::min(packed.size(), block.size());
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    code = inflate(&stream, Z_NO_FLUSH);
    packed.remove_prefix(offered - stream.avail_in);
    RETURN_IF_ERROR(target.Write(std::string_view(block.data(), block.size() - stream.avail_out)));
    // Parallel compressors write several members.
    if (code == Z_STREAM_END && packed.starts_with(kGzipMagic)) code = inflateReset(&stream);
  }
  if (code == Z_STREAM_END) return absl::OkStatus();
  return InputError(source.string(), code == Z_BUF_ERROR ? " is truncated" : " is damaged",
                    " and cannot be unpacked; copy or download it again");
}

absl::StatusOr<MappedFile> MapUnpacked(const Path& path) {
  ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path));
  if (!file.bytes().starts_with(kGzipMagic)) return file;

  const auto unpack = [&](const PendingFile& target) { return Gunzip(path, target); };
  ASSIGN_OR_RETURN(const Path unpacked, Cached("unpacked", Sha256(file.bytes()), unpack));
  return MappedFile::Open(unpacked);
}

}  // namespace tally
