#include "data/conversion.h"

#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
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

absl::Status Converter::Deferred::Add(std::string_view bytes) {
  size_ += std::ssize(bytes);
  unwritten_.append(bytes);
  if (unwritten_.size() < kBlock) return absl::OkStatus();
  if (!file_) {
    ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(target_.draft_path(), Readers::kOwner));
    file_.emplace(std::move(file));
  }
  return file_->Write(std::exchange(unwritten_, {}));
}

absl::Status Converter::Deferred::WriteToTarget() const {
  if (file_) {
    ASSIGN_OR_RETURN(const MappedFile written, MappedFile::Open(file_->draft_path()));
    RETURN_IF_ERROR(target_.Write(written.bytes()));
  }
  return target_.Write(unwritten_);
}

absl::Status Converter::Add(std::string_view inputs, float target) {
  return Add(inputs, absl::MakeConstSpan(&target, 1));
}

absl::Status Converter::Add(std::string_view inputs, absl::Span<const float> targets) {
  if (targets.size() > 1) summary_.mutable_target_shape()->Resize(1, std::ssize(targets));
  summary_.set_examples(summary_.examples() + 1);
  RETURN_IF_ERROR(targets_.Add(
      {reinterpret_cast<const char*>(targets.data()), targets.size() * sizeof(float)}));
  unwritten_.append(inputs);
  if (unwritten_.size() < kBlock) return absl::OkStatus();
  return file_.Write(std::exchange(unwritten_, {}));
}

absl::Status Converter::AddIds(const ExampleIds& ids) {
  const int64_t start = ids_.size();
  RETURN_IF_ERROR(id_starts_.Add({reinterpret_cast<const char*>(&start), sizeof start}));
  record_.clear();
  IdArray::AppendRecord(ids, record_);
  return ids_.Add(record_);
}

void Converter::Note(std::string_view note) { summary_.add_notes(Printable(note)); }

absl::Status Converter::Finish() {
  RETURN_IF_ERROR(file_.Write(std::exchange(unwritten_, {})));
  for (const Deferred* part : {&targets_, &ids_, &id_starts_})
    RETURN_IF_ERROR(part->WriteToTarget());
  summary_.set_id_bytes(ids_.size() + id_starts_.size());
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
