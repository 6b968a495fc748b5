#pragma once

#include <array>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "proto/job.pb.h"

namespace tally {

// Four IDX files that distributions package too.
struct NamedDataset {
  struct Part {
    std::string name;    // It is published as NAME.gz.
    std::string sha256;  // Of the contents: packagers compress them anew.
  };

  std::string name;
  Path system_folder;  // Where a distribution's package puts the files.
  std::string url;     // Of the folder that publishes them.
  // Training inputs and targets, then evaluation inputs and targets.
  std::array<Part, 4> parts;
};

// The `train` and `eval` that a job's `dataset` stands for.
absl::StatusOr<proto::Data> FindDataset(std::string_view name);

// The verified, unpacked files, in the order of `parts`. Those that the cache lacks come from the
// system's copy, from a NAME.gz left in the cache, or from the URL.
absl::StatusOr<std::array<Path, 4>> FetchDataset(const NamedDataset& dataset);

}  // namespace tally
