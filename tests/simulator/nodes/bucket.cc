#include "tests/simulator/nodes/bucket.h"

#include <algorithm>
#include <string_view>

#include "absl/crc/crc32c.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace tally::simulator {
namespace {

constexpr size_t kSmallestPart = 5 << 20;

absl::Status Missing(const Path& file) {
  return absl::NotFoundError(absl::StrCat("there is no ", file.string()));
}

std::string VersionOf(const std::string& bytes) {
  return absl::StrCat(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
}

}  // namespace

absl::StatusOr<std::vector<std::string>> Bucket::List(const Path& folder) {
  const std::string prefix = folder.native() + "/";
  std::vector<std::string> names;
  for (auto file = files_.lower_bound(prefix);
       file != files_.end() && file->first.starts_with(prefix); ++file) {
    const std::string_view rest = std::string_view(file->first).substr(prefix.size());
    const std::string_view name = rest.substr(0, rest.find('/'));
    if (names.empty() || names.back() != name) names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<ObjectStore::Object> Bucket::Stat(const Path& file) {
  const auto found = files_.find(file);
  if (found == files_.end()) return Missing(file);
  return Object{file.filename(), std::ssize(found->second), VersionOf(found->second)};
}

absl::StatusOr<std::string> Bucket::Read(const Path& file, Range bytes) {
  const auto found = files_.find(file);
  if (found == files_.end()) return Missing(file);
  return found->second.substr(std::min(bytes.lo, std::ssize(found->second)), bytes.size());
}

absl::Status Bucket::Create(const Path& file, const std::string& bytes) {
  return files_.emplace(file, bytes).second ? absl::OkStatus()
                                            : absl::AlreadyExistsError(file.string());
}

absl::Status Bucket::Replace(const Path& file, const std::string& bytes) {
  files_[file] = bytes;
  return absl::OkStatus();
}

absl::Status Bucket::Remove(const Path& file, const std::string& version) {
  const auto found = files_.find(file);
  if (found == files_.end()) return Missing(file);
  if (version.empty() || version == VersionOf(found->second)) files_.erase(found);
  return absl::OkStatus();
}

absl::StatusOr<ObjectStore::Upload> Bucket::BeginUpload(const Path& file) {
  Upload upload{file, absl::StrCat(++last_upload_)};
  uploads_[upload.id] = {file};
  return upload;
}

absl::StatusOr<std::string> Bucket::UploadPart(const Upload& upload, int number,
                                               const absl::Cord& bytes) {
  const auto found = uploads_.find(upload.id);
  if (found == uploads_.end()) return Missing(upload.id);
  return VersionOf(found->second.bytes[number] = std::string(bytes));
}

absl::Status Bucket::CompleteUpload(const Upload& upload, absl::Span<const std::string> receipts) {
  auto entry = uploads_.extract(upload.id);
  if (!entry) return Missing(upload.id);
  CHECK(!receipts.empty());
  std::string& file = files_[upload.file] = "";
  for (int number = 0; const std::string& receipt : receipts) {
    const std::string& part = entry.mapped().bytes[++number];
    CHECK_EQ(VersionOf(part), receipt);
    CHECK(part.size() >= kSmallestPart || &receipt == &receipts.back());
    file += part;
  }
  return absl::OkStatus();
}

absl::Status Bucket::AbortUpload(const Upload& upload) {
  return uploads_.erase(upload.id) > 0 ? absl::OkStatus() : Missing(upload.id);
}

absl::StatusOr<std::vector<ObjectStore::Upload>> Bucket::ListUploads(const Path& /*folder*/) {
  std::vector<Upload> uploads;
  uploads.reserve(uploads_.size());
  for (const auto& [id, parts] : uploads_) uploads.push_back({parts.file, id});
  return uploads;
}

}  // namespace tally::simulator
