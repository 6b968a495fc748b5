#include "cli/output.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>

#include "absl/strings/ascii.h"
#include "common/base/errors.h"

namespace tally {

// std::cout writes through stdout, which remembers an error.
absl::Status FlushOutput() {
  const bool is_flushed = std::fflush(stdout) == 0;
  if (is_flushed && std::ferror(stdout) == 0) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(is_flushed ? "cannot write to standard output"
                              : std::string(FileError("write to", "standard output").message()),
                   "; make room for it, or send it elsewhere"));
}

absl::Status CheckOutputName(const Path& path, std::string_view format,
                             absl::Span<const std::string_view> others) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (std::ranges::find(others, extension) == others.end()) return absl::OkStatus();
  return InputError("this command writes ", format, ", not ", extension, " files; name it ",
                    Path(path).replace_extension(format).string(), ", and convert that");
}

absl::StatusOr<PendingFile> CreateOutput(const Path& path) {
  std::error_code ignored;
  if ((Exists(path) && !std::filesystem::is_regular_file(path, ignored)) ||
      !IsFolder(std::filesystem::absolute(path, ignored).parent_path())) {
    return InputError("cannot write ", path.string(),
                      "; give the name of a file in a folder that exists");
  }
  absl::StatusOr<PendingFile> file = PendingFile::Create(path);
  if (!file.ok()) return InputError(file.status().message(), "; choose another place");
  return file;
}

}  // namespace tally
