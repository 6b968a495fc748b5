#include "data/cifar.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "data/conversion.h"
#include "data/files/cache.h"
#include "data/files/progress.h"

namespace tally {
namespace {

constexpr size_t kImageBytes = size_t{3} * 32 * 32;
constexpr size_t kTarBlock = 512;
constexpr size_t kMostPadding = size_t{4} << 20;  // Of an archive.

bool IsTar(std::string_view file) {
  return file.size() >= kTarBlock && file.substr(257, 5) == "ustar";
}

// By name, without the folders. Unless `tar` is whole, the last may be cut short.
absl::StatusOr<std::map<std::string_view, std::string_view>> MembersOf(std::string_view tar,
                                                                       bool is_whole = true) {
  std::map<std::string_view, std::string_view> members;
  while (!tar.empty() && tar[0] != '\0') {
    if (!is_whole && tar.size() < kTarBlock) break;
    size_t size = 0;
    if (!IsTar(tar) || std::from_chars(&tar[124], &tar[136], size, 8).ec != std::errc() ||
        (is_whole && size > tar.size() - kTarBlock)) {
      return InputError("the archive is truncated or damaged; download it again");
    }
    const std::string_view path = tar.substr(0, tar.substr(0, 100).find('\0')).substr(0, 100);
    members[path.substr(path.rfind('/') + 1)] = tar.substr(kTarBlock, size);
    tar.remove_prefix(std::min<size_t>(tar.size(), kTarBlock + RoundUp(size, kTarBlock)));
  }
  if (tar.size() > kMostPadding)
    return InputError("the archive goes on after its end; download it again");
  return members;
}

// The label that counts is the one before the image: CIFAR-100's fine one.
uint8_t LabelOf(std::string_view record) { return record[record.size() - kImageBytes - 1]; }

size_t RecordBytes(int classes) { return kImageBytes + (classes == 10 ? 1 : 2); }

absl::Status Split(std::string_view batch, int classes, std::vector<std::string_view>& records) {
  const size_t size = RecordBytes(classes);
  if (batch.empty() || batch.size() % size != 0) {
    return InputError("this is not a whole batch of CIFAR-", classes, ", whose records have ", size,
                      " bytes each; use the binary version of the data set");
  }
  for (; !batch.empty(); batch.remove_prefix(size)) {
    records.push_back(batch.substr(0, size));
    if (const int label = LabelOf(records.back()); label >= classes) {
      return InputError("record ", records.size() - 1, " has the label ", label, ", which CIFAR-",
                        classes, " lacks; use the binary version of the data set");
    }
  }
  return absl::OkStatus();
}

// Takes at least 1 MiB of a batch or an archive.
absl::Status CheckStart(std::string_view start, int classes) {
  if (IsTar(start)) {
    ASSIGN_OR_RETURN(const auto members, MembersOf(start, /*is_whole=*/false));
    for (const auto& [name, contents] : members)
      RETURN_IF_ERROR(
          Prefixed(Printable(name), CheckNotBlank(contents, contents.size() < 1 << 20)));
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(CheckNotBlank(start, /*is_whole=*/false));
  std::vector<std::string_view> records;
  return Split(start.substr(0, start.size() - start.size() % RecordBytes(classes)), classes,
               records);
}

}  // namespace

absl::StatusOr<CifarBatches> ParseCifar(std::string_view file, int classes, bool training) {
  CifarBatches batches;
  if (!IsTar(file)) {
    RETURN_IF_ERROR(Split(file, classes, batches.records));
    return batches;
  }
  ASSIGN_OR_RETURN(const auto members, MembersOf(file));
  for (const auto& [name, contents] : members) {
    if (name == "batches.meta.txt" || name == "fine_label_names.txt") {
      for (const auto line : absl::StrSplit(contents, absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
        batches.classes.push_back(Printable(line));
      }
    } else if (name.ends_with(".bin") && !name.starts_with('.') &&
               name.starts_with("test") != training) {
      RETURN_IF_ERROR(Split(contents, classes, batches.records));
    }
  }
  if (std::ssize(batches.classes) != classes) batches.classes.clear();
  if (!batches.records.empty()) return batches;
  return InputError("the archive has no ", training ? "training" : "test",
                    " batch that ends in .bin; use the binary version of the data set");
}

absl::StatusOr<Source> OpenCifar(absl::Span<const Path> paths, int classes, bool training) {
  std::string key = absl::StrCat("cifar", classes, training ? " training" : " test");
  std::vector<MappedFile> originals;
  for (const Path& path : paths) {
    ASSIGN_OR_RETURN(originals.emplace_back(), MappedFile::Open(path));
    key += Sha256(originals.back().bytes());
  }
  const auto check = [&](std::string_view bytes, bool is_whole) {
    return is_whole ? ParseCifar(bytes, classes, training).status() : CheckStart(bytes, classes);
  };
  const auto convert = [&](Converter& converter) -> absl::Status {
    converter.SetShape({3, 32, 32});
    converter.preprocessing().set_scales_bytes(true);
    for (const Path& path : paths) {
      ASSIGN_OR_RETURN(const MappedFile file, MapUnpacked(path, check));
      const absl::StatusOr<CifarBatches> batches = ParseCifar(file.bytes(), classes, training);
      if (!batches.ok()) return Prefixed(path.string(), batches.status());
      converter.preprocessing().mutable_classes()->Assign(batches->classes.begin(),
                                                          batches->classes.end());
      Progress progress("converting " + path.filename().string(), std::ssize(batches->records));
      for (int64_t done = 0; const std::string_view record : batches->records) {
        RETURN_IF_ERROR(converter.Add(record.substr(record.size() - kImageBytes), LabelOf(record)));
        progress.Show(++done);
      }
    }
    for (const MappedFile& original : originals) RETURN_IF_ERROR(original.CheckUnchanged());
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Source source, Convert(paths[0], key, convert));
  source.channels_last = false;
  return source;
}

}  // namespace tally
