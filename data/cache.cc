#include "data/cache.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/errors.h"
#include "common/sha256.h"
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

}  // namespace

absl::StatusOr<Path> CacheFolder(const Path& name) {
  Path folder = CacheRoot() / name;
  if (const absl::Status made = MakeFolder(folder); !made.ok()) {
    return absl::UnavailableError(
        absl::StrCat(made.message(), "; set TALLY_CACHE to a folder that you may write"));
  }
  return folder;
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
  while (code == Z_OK) {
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

  ASSIGN_OR_RETURN(const Path folder, CacheFolder("unpacked"));
  const Path unpacked = folder / Sha256(file.bytes());
  if (!Exists(unpacked)) {
    ASSIGN_OR_RETURN(PendingFile pending, PendingFile::Create(unpacked));
    RETURN_IF_ERROR(Gunzip(path, pending));
    RETURN_IF_ERROR(pending.Commit());
  }
  return MappedFile::Open(unpacked);
}

}  // namespace tally
