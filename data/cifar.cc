#include "data/cifar.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/errors.h"
#include "common/sha256.h"
#include "data/cache.h"
#include "data/conversion.h"
#include "data/progress.h"

namespace tally {
namespace {

constexpr size_t kImageBytes = size_t{3} * 32 * 32;
constexpr size_t kTarBlock = 512;

bool IsTar(std::string_view file) {
  return file.size() >= kTarBlock && file.substr(257, 5) == "ustar";
}

// By name, without the folders.
absl::StatusOr<std::map<std::string_view, std::string_view>> MembersOf(std::string_view tar) {
  std::map<std::string_view, std::string_view> members;
  while (!tar.empty() && tar[0] != '\0') {
    size_t size = 0;
    if (!IsTar(tar) || std::from_chars(&tar[124], &tar[136], size, 8).ec != std::errc() ||
        size > tar.size() - kTarBlock) {
      return InputError("the archive is truncated or damaged; download it again");
    }
    const std::string_view path = tar.substr(0, tar.substr(0, 100).find('\0')).substr(0, 100);
    members[path.substr(path.rfind('/') + 1)] = tar.substr(kTarBlock, size);
    tar.remove_prefix(std::min<size_t>(tar.size(), kTarBlock + RoundUp(size, kTarBlock)));
  }
  return members;
}

// The label that counts is the one before the image: CIFAR-100's fine one.
uint8_t LabelOf(std::string_view record) { return record[record.size() - kImageBytes - 1]; }

absl::Status Split(std::string_view batch, int classes, std::vector<std::string_view>& records) {
  const size_t size = kImageBytes + (classes == 10 ? 1 : 2);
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
  for (const Path& path : paths) {
    ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
    key += Sha256(file.bytes());
  }
  const auto convert = [&](Converter& converter) -> absl::Status {
    converter.SetShape({3, 32, 32});
    converter.learnt().set_scales_bytes(true);
    for (const Path& path : paths) {
      ASSIGN_OR_RETURN(const MappedFile file, MapUnpacked(path));
      const absl::StatusOr<CifarBatches> batches = ParseCifar(file.bytes(), classes, training);
      if (!batches.ok()) return Prefixed(path.string(), batches.status());
      converter.learnt().mutable_classes()->Assign(batches->classes.begin(),
                                                   batches->classes.end());
      Progress progress("converting " + path.filename().string(), std::ssize(batches->records));
      for (int64_t done = 0; const std::string_view record : batches->records) {
        RETURN_IF_ERROR(converter.Add(record.substr(record.size() - kImageBytes), LabelOf(record)));
        progress.Show(++done);
      }
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Source source, Convert(paths[0], key, convert));
  source.channels_last = false;
  return source;
}

}  // namespace tally
