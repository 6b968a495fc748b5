#include "cuda/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <gnu/lib-names.h>

#include "tests/support/testing.h"

namespace tally::cuda {
namespace {

TEST(Library, IsFoundWherePipPutsItBesideAPythonOnThePath) {
  Dl_info libm{};
  ASSERT_NE(dladdr(dlsym(dlopen(LIBM_SO, RTLD_NOW), "cbrt"), &libm), 0);
  const auto folder = TestFolder() / "venv/lib/python3.12/site-packages/nvidia/example/lib";
  std::filesystem::create_directories(folder);
  std::filesystem::create_directories(TestFolder() / "venv/bin");
  std::filesystem::create_symlink(libm.dli_fname, folder / "libexample.so.1");

  EXPECT_THAT(InputErrorOf(Library::Open("libexample.so.1", "nvidia-example", UsualFolders())),
              Mentions("libexample.so.1", "LD_LIBRARY_PATH", "pip install nvidia-example"));

  setenv("PATH", (TestFolder() / "venv/bin").c_str(), /*replace=*/1);
  const Library library = Must(Library::Open("libexample.so.1", "", UsualFolders()));
  double (*cube_root)(double) = nullptr;
  ASSERT_EQ(library.Find("cbrt", cube_root), absl::OkStatus());
  EXPECT_EQ(cube_root(8), 2);
  EXPECT_THAT(InputErrorOf(library.Find("absent", cube_root)),
              Mentions("venv", "lacks absent", "another release"));
}

}  // namespace
}  // namespace tally::cuda
