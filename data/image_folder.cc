#include "data/image_folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "data/conversion.h"
#include "data/files/progress.h"
#include "data/image/image_file.h"

namespace tally {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxDepth = 16;  // Links can make a circle.
constexpr size_t kBlock = 256;

absl::StatusOr<std::vector<Path>> EntriesOf(const Path& folder) {
  std::vector<Path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(entry->path());
  }
  if (error) return InputError("cannot read the folder ", folder.string(), ": ", error.message());
  std::ranges::sort(entries);
  return entries;
}

absl::Status Gather(const Path& folder, int depth, std::vector<Path>& files) {
  if (depth > kMaxDepth) {
    return InputError(folder.string(), " lies more than ", kMaxDepth,
                      " folders deep; remove any link that leads in a circle");
  }
  ASSIGN_OR_RETURN(std::vector<Path> entries, EntriesOf(folder));
  for (Path& entry : entries) {
    if (IsFolder(entry)) {
      RETURN_IF_ERROR(Gather(entry, depth + 1, files));
    } else {
      files.push_back(std::move(entry));
    }
  }
  return absl::OkStatus();
}

// NotFound for a file of another kind.
absl::StatusOr<Picture<uint8_t>> Decode(const Path& path, const Shape& shape) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  if (!IsImageFile(file.bytes())) return absl::NotFoundError("");
  return ReadImage(file.bytes(), shape);
}

std::vector<absl::StatusOr<Picture<uint8_t>>> DecodeAll(absl::Span<const Path> files,
                                                        const Shape& shape) {
  std::vector<absl::StatusOr<Picture<uint8_t>>> images(files.size());
  std::atomic<size_t> next = 0;
  std::vector<std::thread> threads(UsableCores());
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (size_t i = next++; i < files.size(); i = next++) images[i] = Decode(files[i], shape);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return images;
}

std::string ShortName(const Path& file) { return file.parent_path().filename() / file.filename(); }

// Reading every file to see whether it has changed would take nearly as long as decoding it.
std::string Stamp(const Path& file) {
  struct stat facts{};
  stat(file.c_str(), &facts);
  return absl::StrCat(file.string(), " ", facts.st_size, " ", facts.st_ctim.tv_sec, ".",
                      facts.st_ctim.tv_nsec, "\n");
}

struct Listing {
  std::vector<std::string> classes;
  std::vector<Path> files;
  std::vector<int> labels;         // By file.
  std::vector<std::string> loose;  // Files that are in no class.
};

absl::StatusOr<Listing> ListClasses(const Path& folder, std::vector<std::string> classes) {
  const bool learns = classes.empty();
  Listing listing{std::move(classes)};
  ASSIGN_OR_RETURN(const std::vector<Path> entries, EntriesOf(folder));
  for (const Path& entry : entries) {
    const std::string name = Printable(entry.filename().string());
    if (!IsFolder(entry)) {
      listing.loose.push_back(name);
      continue;
    }
    if (learns) listing.classes.push_back(name);
    const auto found =
        learns ? listing.classes.end() - 1 : std::ranges::find(listing.classes, name);
    if (found == listing.classes.end()) {
      return InputError(entry.string(), " is not a class of the training data; ",
                        Suggest(name, listing.classes));
    }
    RETURN_IF_ERROR(Gather(entry, 0, listing.files));
    listing.labels.resize(listing.files.size(), static_cast<int>(found - listing.classes.begin()));
  }
  if (listing.classes.size() >= 2 && !listing.files.empty()) return listing;
  return InputError(folder.string(),
                    " does not hold a folder of images for each of two or more classes; "
                    "sort them as in cats/1.jpg and dogs/2.png");
}

}  // namespace

absl::StatusOr<std::vector<Path>> ListFiles(const Path& folder) {
  std::vector<Path> files;
  RETURN_IF_ERROR(Gather(folder, 0, files));
  return files;
}

absl::StatusOr<std::vector<std::string>> ForEachImage(
    absl::Span<const Path> files, const Shape& shape,
    absl::FunctionRef<absl::Status(size_t, const Picture<uint8_t>&)> visit) {
  std::vector<std::string> stray;
  std::vector<std::string> damaged;
  Progress progress("decoding images", std::ssize(files));
  for (size_t first = 0; first < files.size(); first += kBlock) {
    progress.Show(static_cast<int64_t>(first));
    for (size_t i = first; const auto& image : DecodeAll(files.subspan(first, kBlock), shape)) {
      if (image.ok()) {
        RETURN_IF_ERROR(visit(i, *image));
      } else if (absl::IsNotFound(image.status())) {
        stray.push_back(ShortName(files[i]));
      } else if (absl::IsInvalidArgument(image.status())) {
        damaged.push_back(absl::StrCat(ShortName(files[i]), " (", image.status().message(), ")"));
      } else {
        return image.status();
      }
      ++i;
    }
  }
  std::vector<std::string> notes;
  if (!stray.empty()) {
    notes.push_back(absl::StrCat("skipped ", Count(std::ssize(stray), "file"), " other than ",
                                 ImageFormatNames(), ": ", Some(stray)));
  }
  if (!damaged.empty()) {
    notes.push_back(absl::StrCat("warning: skipped ", Count(std::ssize(damaged), "file"),
                                 " that cannot be read: ", Some(damaged)));
  }
  return notes;
}

absl::StatusOr<Source> OpenImageFolder(const Path& folder, const Shape& shape,
                                       std::vector<std::string> classes) {
  const bool is_training = classes.empty();
  ASSIGN_OR_RETURN(const Listing listing, ListClasses(folder, std::move(classes)));
  std::string key =
      absl::StrCat("images ", ShapeText(shape), is_training, absl::StrJoin(listing.classes, "/"));
  for (const Path& file : listing.files) key += Stamp(file);

  const auto convert = [&](Converter& converter) -> absl::Status {
    converter.SetShape({shape[1], shape[2], shape[0]});
    converter.preprocessing().set_scales_bytes(true);
    converter.preprocessing().mutable_classes()->Assign(listing.classes.begin(),
                                                        listing.classes.end());
    std::vector<int64_t> counts(listing.classes.size());
    const auto add = [&](size_t i, const Picture<uint8_t>& image) {
      ++counts[listing.labels[i]];
      return converter.Add(
          {reinterpret_cast<const char*>(image.values.data()), image.values.size()},
          static_cast<float>(listing.labels[i]));
    };
    ASSIGN_OR_RETURN(const std::vector<std::string> notes, ForEachImage(listing.files, shape, add));
    for (const std::string& note : notes) converter.Note(note);
    const auto lacking =
        is_training ? std::ranges::min_element(counts) : std::ranges::max_element(counts);
    if (*lacking > 0) return absl::OkStatus();
    return InputError(
        (folder / listing.classes[lacking - counts.begin()]).string(),
        " has no JPEG or PNG file, nor any other image, that can be read; add some, or remove it");
  };
  ASSIGN_OR_RETURN(Source source, Convert(folder, key, convert));
  source.channels_last = true;
  if (!listing.loose.empty()) {
    source.notes.push_back("skipped what is in no class's folder: " + Some(listing.loose));
  }
  return source;
}

}  // namespace tally
