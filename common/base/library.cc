#include "common/base/library.h"

#include <dlfcn.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "common/base/files.h"

namespace tally {

absl::StatusOr<void*> FindInLibrary(std::string_view library, const char* function) {
  const Path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const Path path =
      Exists(folder / library) ? folder / library : folder.parent_path() / "lib" / library;
  void* const handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (void* address = handle == nullptr ? nullptr : dlsym(handle, function)) return address;
  return absl::FailedPreconditionError(absl::StrCat("this copy of tally cannot load its ", library,
                                                    " (", dlerror(), "); install all of tally"));
}

}  // namespace tally
