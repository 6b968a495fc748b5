#include "job/job_file.h"

#include <filesystem>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "google/protobuf/util/message_differencer.h"
#include "job/data_rules.h"
#include "job/job_rules.h"
#include "job/model_file.h"
#include "job/sweep.h"

namespace tally {
namespace {

absl::Status MakePathsAbsolute(const Path& folder, proto::Data::Split& split) {
  for (std::string* path : LocationsOf(split)) RETURN_IF_ERROR(MakeAbsolute(folder, *path));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JobFile> JobFile::Load(const Path& path, absl::Span<const std::string> assignments) {
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return InputError(text.status().message());

  JobFile file;
  file.name_ = path.string();
  RETURN_IF_ERROR(ParseYaml(*text, file.name_, file.job_, file.origins_));
  const bool is_empty = file.origins_.empty();
  for (const std::string& assignment : assignments) {
    RETURN_IF_ERROR(AssignYaml(assignment, file.job_, file.origins_));
  }
  if (is_empty && !file.job_.has_model()) {  // The whole job may be given by --set.
    return InputError(file.name_, " is empty", text->empty() ? "" : ", or has only comments",
                      "; write a job into it, or have 'tally init' make one to start from");
  }
  if (!file.job_.program().empty()) {
    return InputError(
        file.name_,
        " is the job of an attached program, which has its model and data; use that program");
  }
  const Path folder = std::filesystem::absolute(path).parent_path();
  if (file.job_.has_sweep()) {
    std::string& start = *file.job_.mutable_sweep()->mutable_folder();
    if (start.empty()) start = ".";
    RETURN_IF_ERROR(MakeAbsolute(folder, start));
  }
  RETURN_IF_ERROR(file.Locate(ResolveModelFile(folder, *file.job_.mutable_model())));
  RETURN_IF_ERROR(file.Locate(file.job_.has_sweep() ? ResolveSweep(file.job_).status()
                                                    : ResolveJob(file.job_)));
  RETURN_IF_ERROR(MakeAbsolute(folder, *file.job_.mutable_model()));
  proto::Data& data = *file.job_.mutable_data();
  if (data.has_train()) RETURN_IF_ERROR(MakePathsAbsolute(folder, *data.mutable_train()));
  if (data.has_eval()) RETURN_IF_ERROR(MakePathsAbsolute(folder, *data.mutable_eval()));
  return file;
}

absl::Status JobFile::Locate(const absl::Status& error) const {
  std::optional<std::string> field = BlamedField(error);
  if (!field) return error;
  // A field that is missing is reported at the nearest one around it.
  while (!origins_.contains(*field)) {
    const size_t last = field->find_last_of(".[");
    if (last == std::string::npos) return Prefixed(name_, error);
    field->resize(last);
  }
  return Prefixed(origins_.find(*field)->second, error);
}

std::vector<std::string> JobDifferences(const proto::Job& before, const proto::Job& after) {
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&report);
    differencer.Compare(before, after);
  }
  std::vector<std::string> differences;
  for (const std::string_view line : absl::StrSplit(report, '\n', absl::SkipEmpty())) {
    const bool is_graph = line.substr(line.find(' ') + 1).starts_with("model.graph:");
    differences.emplace_back(is_graph ? "model.file: another model"
                                      : absl::StripPrefix(line, "modified: "));
  }
  return differences;
}

}  // namespace tally
