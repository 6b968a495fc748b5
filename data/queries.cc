#include "data/queries.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "data/array_file.h"
#include "data/files/cache.h"
#include "data/image/image_file.h"
#include "data/image_folder.h"
#include "data/inputs.h"
#include "data/table/encoder.h"
#include "data/table/table_file.h"
#include "data/tokens/prompts.h"
#include "job/data_rules.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

using Notes = std::vector<std::string>;

// Ids, and the columns that training ignored, such as names, are passed on as keys.
absl::StatusOr<Notes> ReadRows(std::string_view file, const proto::Data::Split& split,
                               const proto::Job& job, const proto::Preprocessing& preprocessing,
                               QuerySink& sink) {
  const proto::Data::Split& training = job.data().train();
  ASSIGN_OR_RETURN(const Table table, Table::ParseAnother(file, split, training, preprocessing));
  ASSIGN_OR_RETURN(Encoder encoder, Encoder::Create(table, preprocessing, /*with_targets=*/false));
  if (encoder.width() != job.model().input(0) || preprocessing.ids_size() != training.ids_size())
    return InputError("the run's record of its columns does not fit its model");
  std::vector<std::string> names = {"line"};
  std::vector<int> passed_on;
  for (const proto::IdColumn& column : preprocessing.ids()) {
    ASSIGN_OR_RETURN(passed_on.emplace_back(), table.Find(column.name()));
    names.push_back(column.name());
  }
  for (const auto* ignored : {&training.ignore(), &preprocessing.ignored()}) {
    for (const std::string& name : *ignored) {
      if (!table.Has(name)) continue;
      if (const absl::StatusOr<int> column = table.Find(name); column.ok()) {
        names.push_back(name);
        passed_on.push_back(*column);
      }
    }
  }
  RETURN_IF_ERROR(sink.Begin(names));
  RETURN_IF_ERROR(encoder.ForEachRow(
      [&](const Row& row, absl::Span<const float> inputs, absl::Span<const float> /*targets*/) {
        std::vector<std::string> keys = {absl::StrCat(row.line)};
        for (const int column : passed_on) keys.push_back(row.cells[column]);
        sink.AddIds(encoder.ids());
        return sink.Add(std::move(keys), inputs);
      }));
  Notes notes = encoder.Notes();
  notes.insert(notes.begin(), "the table has " + table.Describe());
  return notes;
}

absl::StatusOr<Notes> ReadImages(const Path& path, const proto::Job& job, QuerySink& sink) {
  ASSIGN_OR_RETURN(const Shape shape, ImageShapeOf(job));
  const bool is_folder = IsFolder(path);
  ASSIGN_OR_RETURN(const std::vector<Path> files, is_folder ? ListFiles(path) : std::vector{path});
  const Pipeline pipeline(job, /*takes_bytes=*/true);
  Picture<float> values;
  pipeline.SizeForInput(values);
  std::vector<float> inputs(values.values.size());
  bool any = false;
  const auto add = [&](size_t i, const Picture<uint8_t>& image) {
    if (!std::exchange(any, true)) RETURN_IF_ERROR(sink.Begin({"file"}));
    std::ranges::copy(image.values, values.values.begin());
    pipeline.Run(values, std::nullopt, inputs.data());
    return sink.Add({is_folder ? files[i].lexically_relative(path) : path}, inputs);
  };
  ASSIGN_OR_RETURN(Notes notes, ForEachImage(files, shape, add));
  if (any) return notes;
  return InputError(path.string(), " has no image that can be read",
                    notes.empty() ? "" : "; " + notes.back());
}

absl::Status ReadArray(const Array& array, const proto::Job& job, QuerySink& sink) {
  ASSIGN_OR_RETURN(const Inputs rows, Inputs::Open(array, std::nullopt, job));
  RETURN_IF_ERROR(sink.Begin({"example"}));
  std::vector<float> inputs(array.row_size());
  for (int64_t row = 0; row < array.rows(); ++row) {
    RETURN_IF_ERROR(rows.Load(row, std::nullopt, inputs.data()));
    RETURN_IF_ERROR(sink.Add({absl::StrCat(row)}, inputs));
  }
  return absl::OkStatus();
}

absl::StatusOr<Notes> ReadPrompts(const QueryFile& file, const proto::Job& job, QuerySink& sink) {
  ASSIGN_OR_RETURN(const Tokens tokens,
                   OpenTextOrTokens(file.path, file.array, ReadsText(job.data())));
  RETURN_IF_ERROR(sink.Begin({tokens.is_text ? "line" : "example"}));
  const proto::Model::Preset& preset = job.model().preset();
  RETURN_IF_ERROR(ForEachPrompt(tokens, preset.context(), preset.vocabulary(),
                                [&](int64_t number, absl::Span<const float> prompt) {
                                  return sink.Add({absl::StrCat(number)}, prompt);
                                }));
  return tokens.notes;
}

}  // namespace

absl::StatusOr<Shape> ImageShapeOf(const proto::Job& job) {
  Shape shape(job.model().input().begin(), job.model().input().end());
  if (shape.size() == 3 && (shape[0] == 1 || shape[0] == 3)) return shape;
  return InputError("the model takes ", ShapeText(shape),
                    ", which image files do not give; save the inputs as NPY");
}

void NoteOtherScale(bool has_bytes, const proto::Preprocessing& preprocessing, Notes& notes) {
  if (has_bytes == preprocessing.scales_bytes()) return;
  notes.push_back(absl::StrCat(
      "warning: ", has_bytes ? "these" : "the training",
      " inputs are 8-bit, and so scaled to [0, 1]; the others must have that scale as they are"));
}

absl::StatusOr<Notes> ReadQueries(const QueryFile& file, const proto::Job& job,
                                  const proto::Preprocessing& preprocessing, QuerySink& sink) {
  if (IsLanguageModel(job.model())) return ReadPrompts(file, job, sink);
  Notes notes;
  if (IsOfATable(preprocessing)) {
    ASSIGN_OR_RETURN(const TableFile table, TableFile::Open(file.path));
    RETURN_IF_ERROR(table.Read(job.data().train(), [&](std::string_view bytes) -> absl::Status {
      ASSIGN_OR_RETURN(notes, ReadRows(bytes, file.table, job, preprocessing, sink));
      return absl::OkStatus();
    }));
    return notes;
  }

  MappedFile mapped;
  if (!IsFolder(file.path)) {
    ASSIGN_OR_RETURN(mapped, MapUnpacked(file.path));
  }
  bool has_bytes = true;
  if (IsFolder(file.path) || IsImageFile(mapped.bytes())) {
    ASSIGN_OR_RETURN(notes, ReadImages(file.path, job, sink));
  } else {
    ASSIGN_OR_RETURN(const Array array, OpenAnyArray(file.path, mapped, file.array));
    RETURN_IF_ERROR(ReadArray(array, job, sink));
    has_bytes = array.holds_bytes();
  }
  NoteOtherScale(has_bytes, preprocessing, notes);
  return notes;
}

}  // namespace tally
