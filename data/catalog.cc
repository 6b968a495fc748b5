#include "data/catalog.h"

#include <vector>

#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "data/files/cache.h"
#include "data/files/download.h"
#include "data/files/mapped_file.h"

namespace tally {
namespace {

constexpr int64_t kMaxDownload = int64_t{1} << 30;

proto::Data FourFiles(const std::array<std::string, 4>& files) {
  proto::Data data;
  data.mutable_train()->set_inputs(files[0]);
  data.mutable_train()->set_targets(files[1]);
  data.mutable_eval()->set_inputs(files[2]);
  data.mutable_eval()->set_targets(files[3]);
  return data;
}

NamedDataset FashionMnist() {
  return {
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
  };
}

// By Yann LeCun, Corinna Cortes and Christopher Burges.
proto::Data Mnist() {
  const auto url = [](std::string_view name, std::string_view sha256) {
    return absl::StrCat("https://ossci-datasets.s3.amazonaws.com/mnist/", name,
                        "-ubyte.gz#sha256=", sha256);
  };
  return FourFiles(
      {url("train-images-idx3", "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"),
       url("train-labels-idx1", "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"),
       url("t10k-images-idx3", "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"),
       url("t10k-labels-idx1",
           "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6")});
}

// By Alex Krizhevsky.
proto::Data Cifar(int classes, std::string_view sha256) {
  proto::Data data;
  proto::Data::Split& train = *data.mutable_train();
  *(classes == 10 ? train.add_cifar10() : train.add_cifar100()) = absl::StrCat(
      "https://www.cs.toronto.edu/~kriz/cifar-", classes, "-binary.tar.gz#sha256=", sha256);
  *data.mutable_eval() = train;
  return data;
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

  ASSIGN_OR_RETURN(const PendingFile download, PendingFile::Create(target));
  RETURN_IF_ERROR(Download(url, kMaxDownload, download));
  return Install(download.draft_path(), part.sha256, target);
}

}  // namespace

absl::StatusOr<proto::Data> FindDataset(std::string_view name) {
  if (name == "fashion-mnist") {
    ASSIGN_OR_RETURN(const auto paths, FetchDataset(FashionMnist()));
    return FourFiles({paths[0], paths[1], paths[2], paths[3]});
  }
  if (name == "mnist") return Mnist();
  if (name == "cifar10") {
    return Cifar(10, "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd");
  }
  if (name == "cifar100") {
    return Cifar(100, "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec");
  }
  return InputError("unknown data set '", name, "'; ",
                    Suggest(name, {"fashion-mnist", "mnist", "cifar10", "cifar100"}));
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
