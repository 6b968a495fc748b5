#include "data/tokens/token_file.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/errors.h"
#include "data/array_file.h"
#include "data/array_formats.h"
#include "data/files/cache.h"
#include "data/table/text.h"

namespace tally {
namespace {

constexpr int64_t kBlock = 1 << 20;

bool HasByteOrderMark(std::string_view bytes) {
  using namespace std::string_view_literals;
  return std::ranges::any_of(
      std::initializer_list{"\xef\xbb\xbf"sv, "\xff\xfe"sv, "\xfe\xff"sv, "\0\0\xfe\xff"sv},
      [&](std::string_view mark) { return bytes.starts_with(mark); });
}

// In a file that is no text, a CR is a byte like any other.
bool HasCrAsLineEnd(std::string_view bytes) {
  const auto is_binary = [](unsigned char byte) { return byte < '\t'; };
  return bytes.find('\r') != std::string_view::npos && std::ranges::none_of(bytes, is_binary);
}

absl::Status WriteWithPlainLineEnds(std::string_view text, const PendingFile& target) {
  while (!text.empty()) {
    size_t size = std::min<size_t>(kBlock, text.size());
    if (text.substr(size - 1).starts_with("\r\n")) ++size;
    RETURN_IF_ERROR(
        target.Write(absl::StrReplaceAll(text.substr(0, size), {{"\r\n", "\n"}, {"\r", "\n"}})));
    text.remove_prefix(size);
  }
  return absl::OkStatus();
}

bool IsArrayFile(const Path& path, const MappedFile& file) {
  return !HasByteOrderMark(file.bytes()) &&
         std::ranges::any_of(kArrayFormats, [&](const ArrayFormat& format) {
           return format.recognizes(path, file.bytes());
         });
}

absl::StatusOr<Tokens> TextIn(const Path& path, MappedFile file) {
  std::vector<std::string> notes;
  const bool has_mark = HasByteOrderMark(file.bytes());
  if (has_mark || HasCrAsLineEnd(file.bytes())) {
    const auto convert = [&](const PendingFile& target) -> absl::Status {
      const absl::StatusOr<Text> text = has_mark ? DecodeText(file.bytes()) : Text{file.bytes()};
      if (!text.ok()) {
        return InputError(path.string(),
                          " starts with a byte order mark, but is not all text; save it as UTF-8");
      }
      RETURN_IF_ERROR(WriteWithPlainLineEnds(text->utf8, target));
      return file.CheckUnchanged();
    };
    ASSIGN_OR_RETURN(file, Cached("converted", "text " + file.Sha256(), convert));
    notes.emplace_back(has_mark ? "the text is read as UTF-8 with plain line ends, and no mark"
                                : "the text is read with plain line ends");
  }
  if (file.bytes().empty()) return InputError(path.string(), " is empty; give a file with text");
  const ArrayHeader header{{ElementType::Kind::kUnsigned, 1}, {std::ssize(file.bytes())}};
  return Tokens{Array(path, std::move(file), header), std::move(notes), /*is_text=*/true};
}

}  // namespace

absl::StatusOr<Tokens> OpenText(const Path& path) {
  ASSIGN_OR_RETURN(MappedFile file, MapUnpacked(path));
  if (file.bytes().starts_with("\x93NUMPY"))
    return InputError(path.string(), " is an array, and no text; write 'tokens' for 'text'");
  return TextIn(path, std::move(file));
}

absl::StatusOr<Tokens> OpenTokenArray(const Path& path) {
  return OpenTextOrTokens(path, /*name=*/"", /*reads_text=*/false);
}

absl::StatusOr<Tokens> OpenTextOrTokens(const Path& path, const std::string& name,
                                        bool reads_text) {
  ASSIGN_OR_RETURN(MappedFile file, MapUnpacked(path));
  if (IsArrayFile(path, file)) {
    ASSIGN_OR_RETURN(Array array, OpenAnyArray(path, file, name));
    return Tokens{std::move(array)};
  }
  if (reads_text) return TextIn(path, std::move(file));
  return InputError(path.string(),
                    " is no array of tokens; save them with numpy.save. A bare list of numbers "
                    "does not say how wide they are, and a text is for a job that has 'text'");
}

absl::Status CheckToken(float token, int64_t vocabulary, const Array& array, int64_t position) {
  if (IsLabel(token, vocabulary)) return absl::OkStatus();
  return InputError("token ", position, " (counting from 0) of ", array.path().string(), " is ",
                    absl::StrFormat("%.9g", token),
                    ", but the model's are whole numbers from 0 to ", vocabulary - 1,
                    "; repair it, or raise the preset's 'vocabulary'");
}

absl::StatusOr<Source> CutIntoExamples(const Tokens& tokens, int64_t context, int64_t vocabulary) {
  const Array& all = tokens.array;
  if (std::ranges::max(all.shape()) != all.size()) {
    return InputError(all.path().string(), " has shape ", ShapeText(all.shape()),
                      ", but tokens come as one long list; save tokens.reshape(-1)");
  }
  if (all.size() <= context) {
    return InputError(all.path().string(), " has ", Count(all.size(), "token"),
                      ", but an example takes ", context + 1,
                      "; give a longer one, or lower the preset's 'context'");
  }
  std::vector<float> block;
  for (int64_t first = 0; first < all.size(); first += kBlock) {
    block.resize(std::min(kBlock, all.size() - first));
    all.Read({first, first + std::ssize(block)}, block.data());
    const auto is_wrong = [=](float token) { return !IsLabel(token, vocabulary); };
    if (const auto wrong = std::ranges::find_if(block, is_wrong); wrong != block.end())
      return CheckToken(*wrong, vocabulary, all, first + (wrong - block.begin()));
    if (first / kBlock % 16 == 15) all.file().Evict();
  }
  const Shape shape{(all.size() - 1) / context, context};
  return Source{.inputs = all.View(0, shape),
                .targets = all.View(1, shape),
                .notes = tokens.notes,
                .are_tokens = true};
}

}  // namespace tally
