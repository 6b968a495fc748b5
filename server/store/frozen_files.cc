#include "server/store/frozen_files.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"

namespace tally {
namespace {

constexpr size_t kHashDigits = 16;
constexpr int64_t kWordBytes = sizeof(int64_t);
constexpr int64_t kWordsPerEntry = 3;  // The chunk, its offset, and its CRC-32C.
constexpr int64_t kMaxEntries = int64_t{1} << 20;

std::string PrefixOf(uint32_t run) { return absl::StrFormat("frozen-%08x-", run); }

absl::Status ReadWords(FileSystem& disk, const Path& path, int64_t end, absl::Span<int64_t> words) {
  const int64_t bytes = std::ssize(words) * kWordBytes;
  if (bytes > end) return absl::DataLossError("cut short");
  return disk.Read(path, end - bytes, absl::MakeSpan(reinterpret_cast<char*>(words.data()), bytes));
}

absl::StatusOr<std::vector<int64_t>> ReadIndex(FileSystem& disk, const Path& path) {
  ASSIGN_OR_RETURN(const int64_t size, disk.Size(path));
  int64_t entries = 0;
  RETURN_IF_ERROR(ReadWords(disk, path, size, absl::MakeSpan(&entries, 1)));
  if (entries < 0 || entries > kMaxEntries) return absl::DataLossError("damaged");
  std::vector<int64_t> index(entries * kWordsPerEntry);
  RETURN_IF_ERROR(ReadWords(disk, path, size - kWordBytes, absl::MakeSpan(index)));
  return index;
}

}  // namespace

bool IsFrozenFile(std::string_view name, uint32_t run) {
  const std::string prefix = PrefixOf(run);
  return name.starts_with(prefix) && name.size() == prefix.size() + kHashDigits &&
         name.find_first_not_of("0123456789abcdef", prefix.size()) == std::string_view::npos;
}

std::multimap<ChunkId, FrozenPlace> FindFrozenChunks(FileSystem& disk, const Path& folder,
                                                     uint32_t run) {
  std::multimap<ChunkId, FrozenPlace> places;
  for (const std::string& name : disk.List(folder).value_or(std::vector<std::string>())) {
    if (!IsFrozenFile(name, run)) continue;
    const auto index = ReadIndex(disk, folder / name).value_or(std::vector<int64_t>());
    for (size_t i = 0; i < index.size(); i += kWordsPerEntry)
      places.emplace(ChunkId(index[i]), FrozenPlace{name, index[i + 1]});
  }
  return places;
}

FrozenFileWriter::FrozenFileWriter(FileSystem& disk, Path scratch, uint32_t run)
    : disk_(disk), scratch_(std::move(scratch)), run_(run) {}

FrozenFileWriter::~FrozenFileWriter() {
  if (!index_.empty()) disk_.DiscardDraft(scratch_);
}

absl::StatusOr<int64_t> FrozenFileWriter::Add(ChunkId id, const Payload& weights, uint32_t crc32c) {
  if (index_.empty()) disk_.DiscardDraft(scratch_);
  RETURN_IF_ERROR(disk_.AppendToDraft(scratch_, weights));
  index_.insert(index_.end(), {id.value(), size_, crc32c});
  return std::exchange(size_, size_ + static_cast<int64_t>(weights.size()));
}

absl::StatusOr<std::string> FrozenFileWriter::Publish() {
  if (index_.empty()) return "";
  std::vector<int64_t> words = std::exchange(index_, {});
  words.push_back(std::ssize(words) / kWordsPerEntry);
  const std::string index(reinterpret_cast<const char*>(words.data()), words.size() * kWordBytes);
  std::string name = absl::StrCat(PrefixOf(run_), Sha256(index).substr(0, kHashDigits));
  RETURN_IF_ERROR(disk_.AppendToDraft(scratch_, Payload(index)));
  RETURN_IF_ERROR(disk_.PublishDraft(scratch_));
  RETURN_IF_ERROR(disk_.Rename(scratch_, scratch_.parent_path() / name));
  RETURN_IF_ERROR(disk_.Sync(scratch_.parent_path()));
  return name;
}

}  // namespace tally
