#include "data/catalog.h"

#include <iostream>
#include <vector>

#include "common/errors.h"
#include "common/sha256.h"
#include "data/cache.h"
#include "data/download.h"
#include "data/mapped_file.h"

namespace tally {
namespace {

constexpr int64_t kMaxDownload = int64_t{1} << 30;

std::vector<NamedDataset> Catalog() {
  return {{
      // By Zalando Research, under the MIT licence.
      .name = "fashion-mnist",
      .system_folder = "/usr/share/datasets/fashion-mnist",
      .url = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion",
      .parts = {{
          {"train-images-idx3-ubyte",
           "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
          {"train-labels-idx1-ubyte",
           "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
          {"t10k-images-idx3-ubyte",
           "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
          {"t10k-labels-idx1-ubyte",
           "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"},
      }},
  }};
}

bool HasContents(const Path& path, std::string_view sha256) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  return file.ok() && Sha256(file->bytes()) == sha256;
}

absl::Status Install(const Path& packed, std::string_view sha256, const Path& target) {
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(target));
  const absl::Status unpacked = Gunzip(packed, file);
  if (!absl::IsInvalidArgument(unpacked)) RETURN_IF_ERROR(unpacked);
  if (!HasContents(file.draft_path(), sha256)) {
    return absl::DataLossError(
        absl::StrCat("what came for ", target.filename().string(), " does not have its checksum"));
  }
  return file.Commit();
}

absl::Status FetchPart(const NamedDataset& dataset, const NamedDataset::Part& part,
                       const Path& target) {
  if (HasContents(target, part.sha256)) return absl::OkStatus();
  const std::string packed = part.name + ".gz";
  for (const Path& folder : {dataset.system_folder, target.parent_path()}) {
    if (Exists(folder / packed) && Install(folder / packed, part.sha256, target).ok()) {
      return absl::OkStatus();
    }
  }
  const std::string url = absl::StrCat(dataset.url, "/", packed);
  std::cerr << "downloading " + url + "\n";
  ASSIGN_OR_RETURN(const PendingFile download, PendingFile::Create(target));
  RETURN_IF_ERROR(Download(url, kMaxDownload, download));
  return Install(download.draft_path(), part.sha256, target);
}

}  // namespace

absl::StatusOr<NamedDataset> FindDataset(std::string_view name) {
  std::vector<std::string> names;
  for (NamedDataset& dataset : Catalog()) {
    if (dataset.name == name) return std::move(dataset);
    names.push_back(dataset.name);
  }
  return InputError("unknown data set '", name, "'; ", Suggest(name, names));
}

absl::StatusOr<std::array<Path, 4>> FetchDataset(const NamedDataset& dataset) {
  ASSIGN_OR_RETURN(const Path folder, CacheFolder(Path("datasets") / dataset.name));
  std::array<Path, 4> paths;
  for (size_t i = 0; i < paths.size(); ++i) {
    paths[i] = folder / dataset.parts[i].name;
    if (const absl::Status status = FetchPart(dataset, dataset.parts[i], paths[i]); !status.ok()) {
      return absl::UnavailableError(absl::StrCat(status.message(), "; try again, or put ",
                                                 dataset.parts[i].name, ".gz in ",
                                                 folder.string()));
    }
  }
  return paths;
}

}  // namespace tally
