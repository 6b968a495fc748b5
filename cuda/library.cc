#include "cuda/library.h"

#include <dlfcn.h>
#include <glob.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "common/base/errors.h"

namespace tally::cuda {
namespace {

std::vector<std::string> Matches(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// The folders that an environment variable lists. Relative ones are left out, so that the folder
// in which tally happens to run supplies no code.
std::vector<std::string> FoldersIn(const char* variable) {
  const char* value = std::getenv(variable);
  return absl::StrSplit(value == nullptr ? "" : value, ':',
                        [](std::string_view folder) { return folder.starts_with('/'); });
}

}  // namespace

absl::StatusOr<Library> Library::Open(const std::string& file, const std::string& pip_package,
                                      const std::vector<std::string>& folders) {
  std::vector<std::string> paths = {file};
  for (const std::string& folder : folders) {
    for (std::string& path : Matches(absl::StrCat(folder, "/", file))) {
      paths.push_back(std::move(path));
    }
  }
  for (const std::string& path : paths) {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return Library(path, handle);
  }
  return InputError(file, " cannot be loaded (", dlerror(), "); add its folder to ",
                    "LD_LIBRARY_PATH, or install it with 'pip install ", pip_package, "'");
}

absl::Status Library::OpenBeside(const std::string& file, const std::string& pip_package) const {
  std::array<char, PATH_MAX> folder{};
  dlinfo(handle_, RTLD_DI_ORIGIN, folder.data());
  const std::string path = absl::StrCat(folder.data(), "/", file);
  if (dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) return absl::OkStatus();
  return InputError(path_, " is incomplete (", dlerror(), "); install it again, as with ",
                    "'pip install --force-reinstall ", pip_package, "'");
}

absl::StatusOr<void*> Library::AddressOf(const char* symbol) const {
  if (void* address = dlsym(handle_, symbol)) return address;
  return InputError(path_, " lacks ", symbol, "; put another release of it on LD_LIBRARY_PATH");
}

std::vector<std::string> UsualFolders() {
  std::vector<std::string> folders;
  for (const std::string& toolkit : FoldersIn("CUDA_HOME")) folders.push_back(toolkit + "/lib*");
  folders.emplace_back("/usr/local/cuda/lib64");
  const std::string pip = "/lib/python3*/*-packages/nvidia/*/lib";
  for (const std::string& bin : FoldersIn("PATH")) folders.push_back(absl::StrCat(bin, "/..", pip));
  for (const std::string& home : FoldersIn("HOME")) {
    folders.push_back(absl::StrCat(home, "/.local", pip));
  }
  return folders;
}

}  // namespace tally::cuda
