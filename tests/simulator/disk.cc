#include "tests/simulator/disk.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "common/base/errors.h"

namespace tally::simulator {
namespace {

absl::Status Missing(const Path& file) {
  return absl::UnavailableError(absl::StrCat("cannot read ", file.string(), ": no such file"));
}

bool IsIn(std::string_view file, const Path& folder) {
  return file.substr(0, file.rfind('/')) == folder.native();
}

}  // namespace

absl::Status Disk::Change() {
  if (!powerless()) --changes_left_;
  return powerless() ? absl::UnavailableError("no power") : absl::OkStatus();
}

absl::Status Disk::Append(const Path& file, const absl::Cord& bytes) {
  RETURN_IF_ERROR(Change());
  std::shared_ptr<File>& entry = names_[file];
  if (!entry) entry = std::make_shared<File>();
  absl::AppendCordToString(full_ ? bytes.Subcord(0, bytes.size() / 2) : bytes, &entry->bytes);
  if (!full_) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("cannot write ", file.string(), ": the disk is full"));
}

absl::Status Disk::Sync(const Path& file_or_folder) {
  RETURN_IF_ERROR(Change());
  if (const auto file = names_.find(file_or_folder); file != names_.end()) {
    file->second->synced = file->second->bytes.size();
    return absl::OkStatus();
  }
  std::erase_if(synced_names_,
                [&](const auto& entry) { return IsIn(entry.first, file_or_folder); });
  for (const auto& entry : names_) {
    if (IsIn(entry.first, file_or_folder)) synced_names_.insert(entry);
  }
  return absl::OkStatus();
}

absl::Status Disk::Rename(const Path& from, const Path& to) {
  RETURN_IF_ERROR(Change());
  const auto entry = names_.extract(from);
  if (!entry) return Missing(from);
  names_[to] = entry.mapped();
  return absl::OkStatus();
}

void Disk::Remove(const Path& file) {
  if (Change().ok()) names_.erase(file);
}

absl::StatusOr<std::vector<std::string>> Disk::List(const Path& folder) {
  std::vector<std::string> names;
  for (const auto& [name, unused] : names_) {
    if (IsIn(name, folder)) names.push_back(name.substr(name.rfind('/') + 1));
  }
  return names;
}

absl::StatusOr<int64_t> Disk::Size(const Path& file) {
  const auto entry = names_.find(file);
  if (entry == names_.end()) return Missing(file);
  return std::ssize(entry->second->bytes);
}

absl::Status Disk::Read(const Path& file, int64_t offset, absl::Span<char> bytes) {
  ASSIGN_OR_RETURN(const int64_t size, Size(file));
  if (offset + std::ssize(bytes) > size)
    return absl::DataLossError(file.string() + " is cut short");
  std::copy_n(names_[file]->bytes.begin() + offset, bytes.size(), bytes.begin());
  return absl::OkStatus();
}

void Disk::FlipABit(const Path& file, Dice& dice) {
  std::string& bytes = names_.at(file)->bytes;
  char& byte = bytes[dice.Below(std::ssize(bytes))];
  byte = static_cast<char>(byte ^ (1 << dice.Below(8)));
}

void Disk::Reboot(Dice& dice) {
  // Each change to a name has reached the disk or not, whatever became of the others.
  std::erase_if(synced_names_,
                [&](const auto& entry) { return !names_.contains(entry.first) && dice.OneIn(2); });
  for (const auto& [name, file] : names_) {
    if (dice.OneIn(2)) synced_names_[name] = file;
  }
  names_ = synced_names_;
  for (auto& [name, file] : names_) {
    file->synced += dice.Below(static_cast<int64_t>(file->bytes.size() - file->synced) + 1);
    file->bytes.resize(file->synced);
    file = synced_names_[name] =
        std::make_shared<File>(*file);  // A rename may have left two names.
  }
  changes_left_ = INT64_MAX;
}

}  // namespace tally::simulator
