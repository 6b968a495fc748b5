// NumPy's archives. An array is unpacked into the cache.

#include <zip.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "data/array_formats.h"
#include "data/files/cache.h"
#include "data/files/progress.h"

namespace tally {
namespace {

constexpr uint64_t kMaxDeflation = 1032;  // What the format can reach.

absl::Status Unpack(zip_t& archive, zip_uint64_t index, uint64_t archive_bytes,
                    const PendingFile& target) {
  const auto damaged = [] { return InputError("the archive is damaged; copy or save it again"); };
  zip_stat_t facts;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
      zip_fopen_index(&archive, index, 0), zip_fclose);
  if (!member || zip_stat_index(&archive, index, 0, &facts) != 0 ||
      facts.size / kMaxDeflation > archive_bytes) {
    return damaged();
  }
  Progress progress(absl::StrCat("unpacking ", facts.name), static_cast<int64_t>(facts.size));
  Unpacker unpacker(target, CheckArrayFormat);
  std::vector<char> block(size_t{1} << 20);
  for (int64_t done = 0;;) {
    const int64_t count = zip_fread(member.get(), block.data(), block.size());
    if (count <= 0) return count == 0 ? unpacker.Finish() : damaged();
    RETURN_IF_ERROR(unpacker.Write(std::string_view(block.data(), count)));
    progress.Show(done += count);
  }
}

absl::StatusOr<MappedFile> Extract(const MappedFile& file, std::string_view name) {
  const std::string_view bytes = file.bytes();
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open(file.path().c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) return InputError("this is not a whole NPZ file; save it with np.savez");
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* member = zip_get_name(archive.get(), i, 0);
    names.emplace_back(absl::StripSuffix(member == nullptr ? "" : member, ".npy"));
  }
  const auto found =
      name.empty() && names.size() == 1 ? names.begin() : std::ranges::find(names, name);
  if (found == names.end()) {
    if (name.empty()) return InputError("it holds ", Some(names), "; choose one with --array");
    return InputError("it has no array ", Quoted(name), "; ", Suggest(name, names));
  }
  const auto index = found - names.begin();
  return Cached("unpacked", absl::StrCat(Sha256(bytes), "-", index),
                [&](const PendingFile& target) {
                  RETURN_IF_ERROR(Unpack(*archive, index, bytes.size(), target));
                  return file.CheckUnchanged();
                });
}

}  // namespace

bool IsNpz(const Path& /*path*/, std::string_view bytes) { return bytes.starts_with("PK"); }

absl::StatusOr<Array> OpenNpz(const Path& path, const MappedFile& file, std::string_view name) {
  absl::StatusOr<MappedFile> member = Extract(file, name);
  if (!member.ok()) return Prefixed(path.string(), member.status());
  return Array::Parse(absl::StrCat(path.string(), "[", name, "]"), *std::move(member));
}

}  // namespace tally
