#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "job/checker.h"
#include "proto/job.pb.h"

// The defaults and checks of a job's data.
namespace tally {

// Checks `model.input`, which a table may leave to be inferred.
void CheckInput(const proto::Job& job, const Checker& check);

// The input must have passed its check.
void ResolveData(proto::Job& job, const Checker& check);

inline bool HasEvaluation(const proto::Data& data) {
  return data.has_eval() || !data.dataset().empty();
}

inline bool ReadsText(const proto::Data& data) { return !data.train().text().empty(); }
// `model.input`, or a language model's [context].
std::vector<int64_t> InputShapeOf(const proto::Job& job);

inline bool IsMix(const proto::Augmentation& step) { return step.has_mixup() || step.has_cutmix(); }
// Whether it has mixup or cutmix, so that its batches hold a target for each output.
bool MixesExamples(const proto::Data& data);

inline uint64_t DataSeed(const proto::Job& job) {
  return job.data().has_seed() ? job.data().seed() : job.seed();
}

// Those of the split's fields that name a file or a folder.
std::vector<std::string*> LocationsOf(proto::Data::Split& split);

// A location is a path, or a URL with a checksum.
void CheckLocation(std::string_view location, std::string_view key, const Checker& check);
// Resolves a relative path from `folder`. A URL, or nothing, stays as it is.
absl::Status MakeAbsolute(const std::filesystem::path& folder, std::string& location);
// The same for `init_from`. If the file itself is a link, it stays one: in Hugging Face's cache,
// config.json lies beside the link.
absl::Status MakeAbsolute(const std::filesystem::path& folder, proto::Model& model);
bool IsUrl(std::string_view location);

struct CheckedUrl {
  std::string url;
  std::string sha256;
};

// Parses "URL#sha256=CHECKSUM".
absl::StatusOr<CheckedUrl> ParseUrl(std::string_view location);

}  // namespace tally
