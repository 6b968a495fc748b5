#include "data/table/table_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/base/library.h"
#include "common/base/sha256.h"
#include "data/files/cache.h"
#include "data/files/digest.h"
#include "data/table/header.h"
#include "data/table/parquet_reader.h"

namespace tally {
namespace {

// A CSV file's first column may be named PAR1, but no text has these bytes after that.
bool IsParquet(std::string_view file) {
  return file.size() > 4 && file.starts_with("PAR1") &&
         (file.ends_with("PAR1") || file[4] == '\x15');
}

// Spark and its kin leave marks and checksums beside the parts.
bool IsHidden(const Path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || (name.starts_with('_') && name.find('=') == std::string::npos);
}

// With part.2 before part.10.
absl::StatusOr<std::vector<Path>> FilesIn(const Path& folder) {
  if (Exists(folder / "_delta_log")) {
    return InputError(
        folder.string(),
        " is a Delta table, whose files include deleted rows; write it out as Parquet");
  }
  std::vector<Path> files;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (IsHidden(entry->path())) {
      entry.disable_recursion_pending();
    } else if (!IsFolder(entry->path())) {
      files.push_back(entry->path());
    }
  }
  if (error) return InputError("cannot read ", folder.string(), ": ", error.message());
  std::ranges::sort(
      files, [](const Path& a, const Path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return files;
}

// Hive writes a slash as %2F.
std::string Unescaped(std::string_view name) {
  std::string text;
  for (; !name.empty(); name.remove_prefix(1)) {
    std::string byte;
    if (name[0] == '%' && name.size() > 2 && absl::HexStringToBytes(name.substr(1, 2), &byte)) {
      name.remove_prefix(2);
    } else {
      byte = name[0];
    }
    text += byte;
  }
  return text;
}

ParquetTable::Part PartAt(const Path& file, const Path& table) {
  ParquetTable::Part part{file};
  for (const Path& folder : file.lexically_relative(table).parent_path()) {
    const std::vector<std::string> sides = absl::StrSplit(folder.native(), absl::MaxSplits('=', 1));
    if (sides.size() < 2) continue;
    part.partition.emplace_back(
        Unescaped(sides[0]), sides[1] == "__HIVE_DEFAULT_PARTITION__" ? "" : Unescaped(sides[1]));
  }
  return part;
}

}  // namespace

absl::StatusOr<TableFile> TableFile::Open(const Path& path) {
  TableFile table;
  table.path_ = path;
  if (!IsFolder(path)) {
    ASSIGN_OR_RETURN(table.file_, MapUnpacked(path));
    if (IsParquet(table.file_.bytes())) table.parts_ = {path};
    return table;
  }
  ASSIGN_OR_RETURN(const std::vector<Path> files, FilesIn(path));
  Sha256Stream digest;
  for (const Path& file : files) {
    ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(file));
    if (!IsParquet(mapped.bytes()) && file.extension() != ".parquet") continue;
    table.parts_.push_back(file);
    digest.Add(
        absl::StrCat(tally::Digest(mapped.bytes()), file.lexically_relative(path).string(), "\n"));
  }
  if (table.parts_.empty())
    return InputError(path.string(), " is a folder without Parquet files; name the table's file");
  table.folder_digest_ = digest.Finish();
  return table;
}

std::string TableFile::Digest() const {
  return folder_digest_.empty() ? file_.Sha256() : folder_digest_;
}

absl::Status TableFile::Read(const proto::Data::Split& training,
                             absl::FunctionRef<absl::Status(std::string_view)> read) const {
  const absl::StatusOr<MappedFile> text = parts_.empty() ? file_ : WriteAsText(training);
  RETURN_IF_ERROR(Prefixed(path_.string(), text.ok() ? read(text->bytes()) : text.status()));
  return folder_digest_.empty() ? file_.CheckUnchanged() : absl::OkStatus();
}

absl::StatusOr<MappedFile> TableFile::WriteAsText(const proto::Data::Split& training) const {
  const auto is_ignored = [&](const std::string& name) {
    return std::ranges::count(training.ignore(), Folded(name), Folded) > 0;
  };
  ParquetTable table{.is_ignored = is_ignored};
  for (const Path& file : parts_) table.parts.push_back(PartAt(file, path_));
  table.parts[0].bytes = file_.bytes();

  ASSIGN_OR_RETURN(void* const reader, FindInLibrary("libtally_parquet.so", "TallyReadParquet"));
  ASSIGN_OR_RETURN(const Path folder, CacheFolder("converted"));
  ASSIGN_OR_RETURN(const PendingFile scratch,
                   PendingFile::Create(folder / "parquet", Readers::kOwner));
  // Without a name, it is gone however this process ends.
  ASSIGN_OR_RETURN(const File opened, File::Open(scratch.draft_path(), O_RDONLY));
  unlink(scratch.draft_path().c_str());
  absl::Status status = scratch.Write(kParquetAsText);
  RETURN_IF_ERROR(status);
  reinterpret_cast<decltype(&TallyReadParquet)>(reader)(
      table, [&](std::string_view text) { return scratch.Write(text); }, status);
  RETURN_IF_ERROR(status);
  return MappedFile::Open(absl::StrCat("/proc/self/fd/", opened.descriptor()));
}

}  // namespace tally
