#include "data/table/examples.h"

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "data/conversion.h"
#include "data/table/encoder.h"
#include "data/table/fit.h"
#include "data/table/table_file.h"
#include "job/embedding_rules.h"

namespace tally {
namespace {

absl::Status WriteRows(const Table& table, const proto::Preprocessing& preprocessing,
                       Converter& converter) {
  ASSIGN_OR_RETURN(Encoder encoder, Encoder::Create(table, preprocessing, /*with_targets=*/true));
  converter.SetShape({encoder.width()});
  RETURN_IF_ERROR(encoder.ForEachRow(
      [&](const Row& /*row*/, absl::Span<const float> inputs, absl::Span<const float> targets) {
        if (!encoder.ids().empty()) RETURN_IF_ERROR(converter.AddIds(encoder.ids()));
        return converter.Add(
            {reinterpret_cast<const char*>(inputs.data()), inputs.size() * sizeof(float)}, targets);
      }));
  for (const std::string& note : encoder.Notes()) converter.Note(note);
  return absl::OkStatus();
}

absl::StatusOr<Source> ConvertTable(
    const Path& path, const proto::Job& job, std::string_view settings,
    absl::FunctionRef<absl::Status(std::string_view, Converter&)> convert) {
  ASSIGN_OR_RETURN(const TableFile file, TableFile::Open(path));
  return Convert(path, absl::StrCat("table ", file.Digest(), settings), [&](Converter& converter) {
    return file.Read(job.data().train(),
                     [&](std::string_view bytes) { return convert(bytes, converter); });
  });
}

}  // namespace

absl::StatusOr<Source> OpenTrainingTable(const Path& path, const proto::Job& job) {
  proto::Data::Split split = job.data().train();
  split.clear_table();
  if (job.data().eval().has_fraction()) split.set_fraction(job.data().eval().fraction());
  std::string settings = absl::StrCat(" training ", job.loss(), split.SerializeAsString());
  for (const std::string& column : split.ids()) {
    const proto::Embeddings own = EmbeddingsOf(job, column);
    absl::StrAppend(&settings, " ", own.pooling(), " ", Sha256(own.separator()));
  }
  return ConvertTable(path, job, settings,
                      [&](std::string_view file, Converter& converter) -> absl::Status {
                        ASSIGN_OR_RETURN(const Table table, Table::Parse(file, split));
                        ASSIGN_OR_RETURN(const FittedTable fitted, FitTable(table, job));
                        converter.preprocessing() = fitted.preprocessing;
                        converter.Note("the table has " + table.Describe());
                        for (const std::string& note : fitted.notes) converter.Note(note);
                        return WriteRows(table, fitted.preprocessing, converter);
                      });
}

absl::StatusOr<Source> OpenEvaluationTable(const Path& path, const proto::Job& job,
                                           const proto::Preprocessing& preprocessing) {
  proto::Data splits;
  *splits.mutable_train() = job.data().train();
  *splits.mutable_eval() = job.data().eval();
  splits.mutable_train()->clear_table();
  splits.mutable_eval()->clear_table();
  const std::string settings = absl::StrCat(" evaluation ", Sha256(splits.SerializeAsString()),
                                            preprocessing.SerializeAsString());
  return ConvertTable(
      path, job, settings, [&](std::string_view file, Converter& converter) -> absl::Status {
        ASSIGN_OR_RETURN(const Table table,
                         Table::ParseAnother(file, splits.eval(), splits.train(), preprocessing));
        converter.Note("the table has " + table.Describe());
        return WriteRows(table, preprocessing, converter);
      });
}

}  // namespace tally
