#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/files.h"
#include "data/files/mapped_file.h"
#include "job/job_file.h"
#include "job/prepared_job.h"
#include "proto/preprocessing.pb.h"
#include "server/store/checkpoint_files.h"

// Reads back what a run has left in its folder, and checks it. Errors name the file.
namespace tally {

// One in a bucket goes through the cache.
absl::StatusOr<MappedFile> MapStored(const Path& file);

absl::StatusOr<JobFile> ReadStoredJob(const Path& folder,
                                      absl::Span<const std::string> assignments = {});
// Empty if the run has not recorded any.
absl::StatusOr<proto::Preprocessing> ReadStoredPreprocessing(const Path& folder);
// That of the last job that was done there.
absl::StatusOr<MappedFile> MapStoredModel(const Path& folder);

// Which files differ from the checksums in the last status, if there is one.
std::vector<std::string> FindDamage(const Path& folder);

// "PATH is missing", for each manifest whose pieces are there. A crash leaves such pieces too.
std::vector<std::string> MissingManifests(const Path& folder);
// Fails if the last status tells of a newer checkpoint than any that was found.
absl::Status CheckNewestCheckpoint(const Path& folder, const FoundCheckpoints& found);

// Whether a job with these very settings was done there, and its model is still there. An error
// says which file is to be rewritten, by resuming the run.
absl::StatusOr<bool> HoldsFinished(const Path& folder, const proto::Job& job);
// For a folder that does: refuses `job` if the run had other data or first weights, or if its model
// has changed. Returns warnings.
absl::StatusOr<std::vector<std::string>> CheckFinished(const Path& folder, const PreparedJob& job);

}  // namespace tally
