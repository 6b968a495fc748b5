#include "server/leases/lease_files.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "common/storage/folder_store.h"
#include "common/storage/location.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr std::string_view kWanted = ".wanted";
constexpr std::array<std::string_view, 4> kStates = {"held", "released", "done", "stopped"};

std::string NameOf(int shard, int64_t number) { return absl::StrCat(shard, "-", number); }
std::string NameOf(const ShardLease& lease) { return NameOf(lease.shard, lease.number); }

// By shard.
std::map<int, int64_t> HighestNumbers(absl::Span<const std::string> names) {
  std::map<int, int64_t> highest;
  for (const std::string& name : names) {
    const std::pair<std::string_view, std::string_view> fields = absl::StrSplit(name, '-');
    int shard = 0;
    int64_t number = 0;
    if (absl::SimpleAtoi(fields.first, &shard) && absl::SimpleAtoi(fields.second, &number) &&
        name == NameOf(shard, number) && number < INT64_MAX) {
      highest[shard] = std::max(highest[shard], number);
    }
  }
  return highest;
}

std::string TextOf(const ShardLease& lease) {
  return JsonLine({{"state", kStates[static_cast<size_t>(lease.state)]},
                   {"holder", lease.holder},
                   {"host", lease.host},
                   {"address", lease.address},
                   {"servers", lease.servers},
                   {"job", lease.job},
                   {"milliseconds", absl::ToInt64Milliseconds(lease.duration)},
                   {"renewals", lease.renewals}});
}

// One that is damaged counts as held, so it lapses unless its holder writes it anew.
ShardLease Parse(int shard, int64_t number, const std::string& text) {
  Json object = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) object = Json::object();
  const auto words = [&](const char* key) {
    return object[key].is_string() ? Printable(object[key].get<std::string>()) : "";
  };
  const auto count = [&](const char* key) {
    return object[key].is_number_integer() ? object[key].get<int64_t>() : 0;
  };
  const size_t state = std::ranges::find(kStates, words("state")) - kStates.begin();
  return {.shard = shard,
          .number = number,
          .state = static_cast<ShardLease::State>(state % kStates.size()),
          .holder = words("holder"),
          .host = words("host"),
          .address = words("address"),
          .servers = static_cast<int>(count("servers")),
          .job = words("job"),
          .duration = absl::Milliseconds(count("milliseconds")),
          .renewals = count("renewals")};
}

}  // namespace

absl::StatusOr<std::shared_ptr<ObjectStore>> OpenStore(const Path& run_folder, Timeout timeout) {
  if (IsInBucket(run_folder)) return OpenBuckets(timeout);
  return std::make_shared<FolderStore>(run_folder / LeaseFiles::kFolder / "uploads");
}

bool LeaseFiles::AreUsedIn(const Path& run_folder) {
  return IsInBucket(run_folder) || IsFolder(run_folder / kFolder);
}

std::optional<std::string> LeaseFiles::ReadAddress(const Path& run_folder) {
  FileSystem& disk = FileSystemOf(run_folder);
  const Path folder = run_folder / kFolder;
  const int64_t number = HighestNumbers(disk.List(folder).value_or(std::vector<std::string>()))[0];
  if (number == 0) return std::nullopt;
  ShardLease lease = Parse(0, number, disk.ReadAll(folder / NameOf(0, number)).value_or(""));
  if (lease.state != ShardLease::State::kHeld || lease.address.empty()) return std::nullopt;
  return std::move(lease.address);
}

absl::Status LeaseFiles::CheckStore(const std::string& name) const {
  const auto unfit = [&](std::string_view lack) {
    return InputError("the store of ", run_.string(), " ", lack,
                      ", so two processes could write the run at once; use a store that does, or a "
                      "later version of this one");
  };
  const Path probe = folder() / absl::StrCat("probe-", name);
  absl::Status created = store_->Create(probe, "1");
  if (created.ok()) created = store_->Create(probe, "2");
  store_->Remove(probe, "").IgnoreError();
  if (created.ok() || absl::IsUnimplemented(created))
    return unfit("does not honour conditional writes (If-None-Match)");
  if (!absl::IsAlreadyExists(created)) return created;

  ASSIGN_OR_RETURN(const ObjectStore::Upload upload, store_->BeginUpload(probe));
  const auto listed = store_->ListUploads(run_);
  const absl::Status aborted = store_->AbortUpload(upload);
  // A new holder of shard 0 has come in between.
  if (absl::IsNotFound(aborted)) return absl::OkStatus();
  RETURN_IF_ERROR(aborted);
  RETURN_IF_ERROR(listed.status());
  if (std::ranges::count(*listed, upload.id, &ObjectStore::Upload::id) > 0) return absl::OkStatus();
  return unfit("does not list the uploads that are under way");
}

absl::StatusOr<std::map<int, LeaseFiles::Present>> LeaseFiles::Read() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store_->List(folder()));
  std::map<int, Present> leases;
  for (const auto& [shard, number] : HighestNumbers(names)) {
    const std::string name = NameOf(shard, number);
    ASSIGN_OR_RETURN(const std::string text, store_->ReadAll(folder() / name));
    leases[shard] = {Parse(shard, number, text),
                     std::ranges::binary_search(names, absl::StrCat(name, kWanted))};
  }
  return leases;
}

absl::Status LeaseFiles::Create(const ShardLease& lease) const {
  return store_->Create(folder() / NameOf(lease), TextOf(lease));
}

absl::Status LeaseFiles::Rewrite(const ShardLease& lease) const {
  return store_->Replace(folder() / NameOf(lease), TextOf(lease));
}

absl::Status LeaseFiles::Want(const ShardLease& lease) const {
  return store_->Replace(folder() / absl::StrCat(NameOf(lease), kWanted), "");
}

absl::Status LeaseFiles::Check(const ShardLease& lease) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store_->List(folder()));
  if (HighestNumbers(names)[lease.shard] == lease.number) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("another process has taken over the run in ",
                                          run_.string(), ", or it was deleted"));
}

absl::Status LeaseFiles::AbortUploads(const ShardLease& lease,
                                      absl::FunctionRef<bool(std::string_view)> is_of_run) const {
  ASSIGN_OR_RETURN(const std::vector<ObjectStore::Upload> uploads, store_->ListUploads(run_));
  RETURN_IF_ERROR(Check(lease));  // So none of those is a later holder's.
  for (const ObjectStore::Upload& upload : uploads) {
    const std::string top = *upload.file.lexically_relative(run_).begin();
    if (top != kFolder && !is_of_run(top)) continue;
    if (const absl::Status aborted = store_->AbortUpload(upload); !absl::IsNotFound(aborted))
      RETURN_IF_ERROR(aborted);
  }
  return absl::OkStatus();
}

}  // namespace tally
