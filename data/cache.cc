#include "data/cache.h"

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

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
  if (const Path caches = FromEnvironment("XDG_CACHE_HOME"); !caches.empty()) return caches / "tally";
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

absl::Status Gunzip(const Path& source, const PendingFile& target) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(source.c_str(), "rbe"), gzclose);
  if (!file) return FileError("read", source);
  std::vector<char> block(size_t{1} << 20);
  int count = 0;
  while ((count = gzread(file.get(), block.data(), block.size())) > 0) {
    RETURN_IF_ERROR(target.Write(std::string_view(block.data(), count)));
  }
  int code = Z_OK;
  gzerror(file.get(), &code);
  if (code == Z_OK) return absl::OkStatus();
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
