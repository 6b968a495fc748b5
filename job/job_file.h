#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/files.h"
#include "job/yaml_proto.h"
#include "proto/job.pb.h"

namespace tally {

// A job as the user wrote it, which remembers where each field stood.
class JobFile {
 public:
  // Reads the file, applies `--set` assignments, fills in defaults and makes paths absolute.
  static absl::StatusOr<JobFile> Load(const Path& path,
                                      absl::Span<const std::string> assignments = {});

  const proto::Job& job() const { return job_; }

  // Puts file and line before an error that blames a field. Others pass unchanged.
  absl::Status Locate(const absl::Status& error) const;

 private:
  std::string name_;
  proto::Job job_;
  FieldOrigins origins_;
};

// A phrase for each field that differs: "optimizer.lr: 0.001 -> 0.01".
std::vector<std::string> JobDifferences(const proto::Job& before, const proto::Job& after);

}  // namespace tally
