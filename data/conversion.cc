#include "data/conversion.h"

#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "common/numbers/floats.h"
#include "data/files/cache.h"

namespace tally {
namespace {

// Raise it with any change to what a conversion makes of the same file.
constexpr int kEdition = 2;
constexpr size_t kBlock = size_t{1} << 20;

std::optional<Source> Open(const Path& name, const MappedFile& file) {
  std::string_view bytes = file.bytes();
  uint64_t length = 0;
  if (bytes.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, bytes.end() - sizeof length, sizeof length);
  bytes.remove_suffix(sizeof length);
  proto::Conversion summary;
  if (length > bytes.size() || !summary.ParseFromString(bytes.substr(bytes.size() - length))) {
    return std::nullopt;
  }
  bytes.remove_suffix(length);

  constexpr ElementType kByte{ElementType::Kind::kUnsigned, 1, false};
  constexpr ElementType kFloat{ElementType::Kind::kFloat, sizeof(float), false};
  ArrayHeader inputs{summary.learnt().scales_bytes() ? kByte : kFloat, {summary.examples()}, 0};
  inputs.shape.insert(inputs.shape.end(), summary.shape().begin(), summary.shape().end());
  const int64_t input_bytes = Elements({Elements(inputs.shape), inputs.type.bytes});
  Shape targets = {summary.examples()};
  targets.insert(targets.end(), summary.target_shape().begin(), summary.target_shape().end());
  const int64_t target_bytes = Elements({Elements(targets), kFloat.bytes});
  const int64_t id_bytes = summary.id_bytes();
  if (summary.examples() < 1 || input_bytes < 0 || id_bytes < 0 || id_bytes > std::ssize(bytes) ||
      std::ssize(bytes) - id_bytes - input_bytes != target_bytes) {
    return std::nullopt;
  }
  Source source{.inputs = Array(name, file, inputs),
                .targets = Array(name, file, {kFloat, targets, input_bytes}),
                .preprocessing = summary.learnt(),
                .notes = {summary.notes().begin(), summary.notes().end()}};
  if (id_bytes > 0) {
    source.ids.emplace(Array(name, file, {kByte, {id_bytes}, input_bytes + target_bytes}),
                       summary.examples());
  }
  return source;
}

}  // namespace

absl::Status Converter::Add(std::string_view inputs, float target) {
  targets_.push_back(target);
  unwritten_.append(inputs);
  if (unwritten_.size() < kBlock) return absl::OkStatus();
  return file_.Write(std::exchange(unwritten_, {}));
}

absl::Status Converter::Add(std::string_view inputs, absl::Span<const float> targets) {
  if (targets.size() > 1) summary_.mutable_target_shape()->Resize(1, std::ssize(targets));
  targets_.insert(targets_.end(), targets.begin(), targets.end() - 1);
  return Add(inputs, targets.back());
}

absl::Status Converter::AddIds(const ExampleIds& ids) {
  id_starts_.push_back(summary_.id_bytes() + std::ssize(unwritten_ids_));
  IdArray::AppendRecord(ids, unwritten_ids_);
  return unwritten_ids_.size() < kBlock ? absl::OkStatus() : SetIdsAside();
}

absl::Status Converter::SetIdsAside() {
  if (!ids_file_) {
    ASSIGN_OR_RETURN(PendingFile file,
                     PendingFile::Create(file_.draft_path().string() + ".ids", Readers::kOwner));
    ids_file_.emplace(std::move(file));
  }
  summary_.set_id_bytes(summary_.id_bytes() + std::ssize(unwritten_ids_));
  return ids_file_->Write(std::exchange(unwritten_ids_, {}));
}

absl::Status Converter::AppendIds() {
  unwritten_ids_.append(reinterpret_cast<const char*>(id_starts_.data()),
                        id_starts_.size() * sizeof(int64_t));
  RETURN_IF_ERROR(SetIdsAside());
  ASSIGN_OR_RETURN(const MappedFile ids, MappedFile::Open(ids_file_->draft_path()));
  RETURN_IF_ERROR(file_.Write(std::exchange(unwritten_, {})));
  return file_.Write(ids.bytes());
}

void Converter::Note(std::string_view note) { summary_.add_notes(Printable(note)); }

absl::Status Converter::Finish() {
  summary_.set_examples(std::ssize(targets_) / Elements(summary_.target_shape()));
  unwritten_.append(reinterpret_cast<const char*>(targets_.data()),
                    FloatBytes(std::ssize(targets_)));
  if (!id_starts_.empty()) RETURN_IF_ERROR(AppendIds());
  const uint64_t length = summary_.ByteSizeLong();
  summary_.AppendToString(&unwritten_);
  unwritten_.append(reinterpret_cast<const char*>(&length), sizeof length);
  return file_.Write(unwritten_);
}

absl::StatusOr<Source> Convert(const Path& name, std::string_view key,
                               absl::FunctionRef<absl::Status(Converter&)> convert) {
  const auto make = [&](const PendingFile& file) {
    Converter converter(file);
    RETURN_IF_ERROR(convert(converter));
    return converter.Finish();
  };
  ASSIGN_OR_RETURN(const MappedFile file, Cached("converted", absl::StrCat(kEdition, key), make));
  if (std::optional<Source> source = Open(name, file)) return *std::move(source);
  return absl::InternalError(absl::StrCat(file.path().string(), " holds no converted examples"));
}

}  // namespace tally
