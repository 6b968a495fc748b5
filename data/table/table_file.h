#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "data/files/mapped_file.h"
#include "proto/job.pb.h"

namespace tally {

// Where a table lies: in a file, which may be gzipped, or in a folder of Parquet files.
class TableFile {
 public:
  // What the text of a Parquet table begins with. CSV follows.
  static constexpr std::string_view kParquetAsText = "PAR1 as text\n";

  static absl::StatusOr<TableFile> Open(const Path& path);

  // It changes with the contents.
  std::string Digest() const;
  // Calls `read` with what Table::Parse takes. Parquet is first written out as text, in a scratch
  // file of the cache, so that it reads exactly as a CSV file of the same table does. `training`
  // says which columns are ignored. Errors name the path.
  absl::Status Read(const proto::Data::Split& training,
                    absl::FunctionRef<absl::Status(std::string_view)> read) const;

 private:
  absl::StatusOr<MappedFile> WriteAsText(const proto::Data::Split& training) const;

  Path path_;
  MappedFile file_;          // Unless it is a folder.
  std::vector<Path> parts_;  // Its Parquet files, in order.
  std::string folder_digest_;
};

}  // namespace tally
