#include "data/source_guard.h"

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/numbers/floats.h"
#include "data/files/cache.h"
#include "data/files/digest.h"

namespace tally {
namespace {

// The digest of a file this large is kept in the cache, so that no later start reads all of it.
constexpr int64_t kLargeFile = int64_t{1} << 30;
// A file's time changes just before its bytes do, and only with the ticks of a coarse clock.
constexpr absl::Duration kSettling = absl::Milliseconds(100);

std::string HashValues(const Array& array, bool as_bytes) {
  if (as_bytes || array.holds_floats()) {
    const int64_t width = as_bytes ? 1 : sizeof(float);
    return DigestInBlocks(array.size(), [&](Range block) {
      return Sha256(array.bytes().substr(block.lo * width, block.size() * width));
    });
  }
  return DigestInBlocks(array.size(), [&](Range block) {
    std::vector<float> values(block.size());
    array.Read(block, values.data());
    return Sha256(
        std::string_view(reinterpret_cast<const char*>(values.data()), FloatBytes(block.size())));
  });
}

// Inputs of 8 bits are scaled, so they are not the floats of the same values.
std::string DigestOf(const Array& array, bool is_input) {
  const bool as_bytes = is_input && array.holds_bytes();
  const MappedFile::Stamp stamp = array.file().PresentStamp();
  if (stamp.size >= kLargeFile) {
    const absl::StatusOr<MappedFile> kept = Cached(
        "digests",
        absl::StrCat(stamp.device, " ", stamp.inode, " ", stamp.size, " ", stamp.modified, " ",
                     stamp.changed, " ", array.size(), is_input ? " inputs" : " targets"),
        [&](const PendingFile& file) { return file.Write(HashValues(array, as_bytes)); });
    // A job of plain arrays runs without a cache.
    if (kept.ok()) return std::string(kept->bytes());
  }
  return HashValues(array, as_bytes);
}

}  // namespace

SourceGuard::SourceGuard(const Source& source) {
  const auto add = [&](const Array& array, bool is_input) {
    parts_.push_back({array, is_input, DigestOf(array, is_input)});
    checked_.push_back(array.file().first_stamp());
  };
  add(source.inputs, /*is_input=*/true);
  add(source.targets, /*is_input=*/false);
  if (source.ids) add(source.ids->array(), /*is_input=*/true);
}

absl::Status SourceGuard::Read(absl::FunctionRef<absl::Status()> read) const {
  for (;;) {
    std::unique_lock lock(mutex_);
    const Stamps before = checked_;
    lock.unlock();
    absl::Status status = read();
    if (PresentStamps() == before) return status;
    lock.lock();
    if (checked_ == before) RETURN_IF_ERROR(CompareValues());
  }
}

SourceGuard::Stamps SourceGuard::PresentStamps() const {
  Stamps stamps;
  for (const Part& part : parts_) stamps.push_back(part.array.file().PresentStamp());
  return stamps;
}

// A file that was only touched, renamed or replaced under its name still has its values.
absl::Status SourceGuard::CompareValues() const {
  const Stamps present = PresentStamps();
  absl::SleepFor(kSettling);
  for (size_t i = 0; i < parts_.size(); ++i) {
    const auto& [array, is_input, digest] = parts_[i];
    if (present[i] == checked_[i]) continue;
    if (present[i].size != checked_[i].size || DigestOf(array, is_input) != digest)
      return ChangedInUse(array.file().path());
  }
  checked_ = present;
  return absl::OkStatus();
}

}  // namespace tally
