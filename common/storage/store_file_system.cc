#include "common/storage/store_file_system.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"

namespace tally {
namespace {

constexpr int64_t kPartBytes = 8 << 20;
// S3 takes 10,000 parts, so they double in size after so many.
constexpr size_t kPartsOfOneSize = 1000;

bool IsScratch(const Path& file) { return file.extension() == ".part"; }

}  // namespace

template <typename Request>
auto StoreFileSystem::Ask(const Request& request) -> decltype(request()) {
  RETURN_IF_ERROR(broken_);
  auto result = Retry(options_.backoff, request);
  // Nobody knows whether it has taken effect.
  if (absl::IsUnavailable(StatusOf(result))) return Break(StatusOf(result));
  return result;
}

template <typename Request>
auto StoreFileSystem::AskToRead(const Request& request) -> decltype(request()) {
  auto result = Ask(request);
  if (result.ok() || !broken_.ok()) return result;
  // To a FileSystem's caller, NotFound says that the whole folder is lost.
  if (absl::IsNotFound(result.status())) return absl::UnavailableError(result.status().message());
  return Break(result.status());
}

absl::Status StoreFileSystem::CheckLease() {
  const absl::Status status = Ask(options_.check_lease);
  return status.ok() ? status : Break(status);
}

absl::Status StoreFileSystem::Break(const absl::Status& cause) {
  if (!options_.is_writer) return cause;
  broken_.Update(absl::NotFoundError(cause.message()));
  return broken_;
}

absl::Status StoreFileSystem::MakeFolder(const Path& /*folder*/) {
  const std::scoped_lock lock(mutex_);
  return broken_;
}

absl::Status StoreFileSystem::Append(const Path& file, const absl::Cord& bytes) {
  const std::scoped_lock lock(mutex_);
  if (!growing_.contains(file) && !IsScratch(file)) {
    absl::StatusOr<std::string> before = ReadAll(file);
    if (before.ok()) growing_[file].bytes = *std::move(before);
  }
  RETURN_IF_ERROR(broken_);
  Growing& growing = growing_[file];
  growing.bytes.Append(bytes);
  growing.is_stored = false;
  return absl::OkStatus();
}

absl::Status StoreFileSystem::Sync(const Path& file_or_folder) {
  const std::scoped_lock lock(mutex_);
  const auto found = growing_.find(file_or_folder);
  return found == growing_.end() ? broken_ : Store(found->first, found->second);
}

absl::Status StoreFileSystem::Rename(const Path& from, const Path& to) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const int64_t size, Size(from));
  DiscardDraft(to);
  for (int64_t offset = 0; offset < size; offset += kPartBytes) {
    std::string part(std::min(kPartBytes, size - offset), '\0');
    RETURN_IF_ERROR(Read(from, offset, absl::MakeSpan(part)));
    RETURN_IF_ERROR(AppendToDraft(to, absl::Cord(std::move(part))));
  }
  RETURN_IF_ERROR(PublishDraft(to));
  Remove(from);
  return absl::OkStatus();
}

void StoreFileSystem::Remove(const Path& file) {
  const std::scoped_lock lock(mutex_);
  growing_.erase(file);
  window_ = {};
  const auto object = AskToRead([&] { return store_.Stat(file); });
  if (!object.ok() || !CheckLease().ok()) return;
  Ask([&] { return store_.Remove(file, object->version); }).IgnoreError();
}

absl::StatusOr<std::vector<std::string>> StoreFileSystem::List(const Path& folder) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(std::vector<std::string> names, AskToRead([&] { return store_.List(folder); }));
  for (const auto& [file, unused] : growing_) {
    const std::string name = file.filename();
    const auto place = std::ranges::lower_bound(names, name);
    if (file == folder / name && (place == names.end() || *place != name))
      names.insert(place, name);
  }
  return names;
}

absl::StatusOr<int64_t> StoreFileSystem::Size(const Path& file) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = growing_.find(file); found != growing_.end())
    return static_cast<int64_t>(found->second.bytes.size());
  ASSIGN_OR_RETURN(const ObjectStore::Object object, AskToRead([&] { return store_.Stat(file); }));
  return object.size;
}

absl::Status StoreFileSystem::Read(const Path& file, int64_t offset, absl::Span<char> bytes) {
  const std::scoped_lock lock(mutex_);
  const Range wanted{offset, offset + std::ssize(bytes)};
  const auto is_at_hand = [&] {
    return window_.file == file &&
           Range{window_.offset, window_.offset + std::ssize(window_.bytes)}.Contains(wanted);
  };
  if (bytes.empty()) return absl::OkStatus();
  if (const auto found = growing_.find(file); found != growing_.end()) {
    window_ = {file, offset, std::string(found->second.bytes.Subcord(offset, bytes.size()))};
  } else if (!is_at_hand()) {
    const bool goes_on = window_.file == file && offset >= window_.offset &&
                         offset <= window_.offset + std::ssize(window_.bytes);
    const Range asked{offset, std::max(wanted.hi, goes_on ? offset + kPartBytes : 0)};
    ASSIGN_OR_RETURN(std::string read, AskToRead([&] { return store_.Read(file, asked); }));
    window_ = {file, offset, std::move(read)};
  }
  if (!is_at_hand()) return absl::DataLossError(absl::StrCat(file.string(), " is cut short"));
  window_.bytes.copy(bytes.data(), bytes.size(), offset - window_.offset);
  return absl::OkStatus();
}

absl::StatusOr<std::string> StoreFileSystem::ReadAll(const Path& file) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = growing_.find(file); found != growing_.end())
    return std::string(found->second.bytes);
  return AskToRead([&] { return store_.ReadAll(file); });
}

void StoreFileSystem::DiscardDraft(const Path& file) {
  const std::scoped_lock lock(mutex_);
  if (const auto draft = drafts_.extract(file)) Abort(draft.mapped());
}

absl::Status StoreFileSystem::AppendToDraft(const Path& file, const absl::Cord& bytes) {
  const std::scoped_lock lock(mutex_);
  Draft& draft = drafts_[file];
  draft.unsent.Append(bytes);
  absl::Status status = SendFullParts(file, draft);
  if (!status.ok()) DiscardDraft(file);
  return status;
}

absl::Status StoreFileSystem::PublishDraft(const Path& file) {
  const std::scoped_lock lock(mutex_);
  auto draft = drafts_.extract(file);
  if (!draft) return absl::UnavailableError(absl::StrCat(file.string(), " has no draft"));
  growing_.erase(file);
  // Each stays due if this fails.
  for (auto& [other, growing] : growing_) Store(other, growing).IgnoreError();
  return Store(file, std::move(draft.mapped()));
}

absl::Status StoreFileSystem::SendPart(const Path& file, Draft& draft, size_t bytes) {
  if (!draft.upload) {
    ASSIGN_OR_RETURN(draft.upload, Ask([&] { return store_.BeginUpload(file); }));
  }
  const absl::Cord part = draft.unsent.Subcord(0, bytes);
  const int number = static_cast<int>(draft.receipts.size()) + 1;
  absl::StatusOr<std::string> receipt =
      Ask([&] { return store_.UploadPart(*draft.upload, number, part); });
  if (absl::IsNotFound(receipt.status())) RETURN_IF_ERROR(CheckLease());
  RETURN_IF_ERROR(receipt.status());
  draft.receipts.push_back(*std::move(receipt));
  draft.unsent.RemovePrefix(bytes);
  draft.size += static_cast<int64_t>(bytes);
  return absl::OkStatus();
}

absl::Status StoreFileSystem::SendFullParts(const Path& file, Draft& draft) {
  for (;;) {
    const size_t bytes = kPartBytes << (draft.receipts.size() / kPartsOfOneSize);
    if (draft.unsent.size() <= bytes) return broken_;
    RETURN_IF_ERROR(SendPart(file, draft, bytes));
  }
}

absl::Status StoreFileSystem::Complete(const Path& file, Draft& draft) {
  RETURN_IF_ERROR(SendFullParts(file, draft));
  RETURN_IF_ERROR(SendPart(file, draft, draft.unsent.size()));
  RETURN_IF_ERROR(CheckLease());
  window_ = {};
  absl::Status status = Ask([&] { return store_.CompleteUpload(*draft.upload, draft.receipts); });
  if (!absl::IsNotFound(status)) return status;
  // The upload is gone. Either an attempt whose answer was lost has completed it, or the next
  // holder has aborted it.
  RETURN_IF_ERROR(CheckLease());
  return Size(file).value_or(-1) == draft.size ? absl::OkStatus() : status;
}

absl::Status StoreFileSystem::Store(const Path& file, Draft draft) {
  absl::Status status = Complete(file, draft);
  if (!status.ok()) Abort(draft);
  return status;
}

absl::Status StoreFileSystem::Store(const Path& file, Growing& growing) {
  if (growing.is_stored || IsScratch(file)) return broken_;
  RETURN_IF_ERROR(Store(file, Draft{.unsent = growing.bytes}));
  growing.is_stored = true;
  return absl::OkStatus();
}

// One attempt will do, since the next holder of the lease aborts what is left.
void StoreFileSystem::Abort(const Draft& draft) {
  if (draft.upload) store_.AbortUpload(*draft.upload).IgnoreError();
}

}  // namespace tally
