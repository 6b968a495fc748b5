#include "cluster/launch/first_weights.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/base/errors.h"
#include "common/base/files.h"
#include "data/files/download.h"
#include "job/hf_config.h"
#include "job/model_file.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

// Pages of a mapped file count as this process's memory.
constexpr int64_t kChunksBetweenEvictions = 8;

absl::Status CheckFileHasGraph(const proto::Model& model) {
  ASSIGN_OR_RETURN(const proto::Graph graph, ReadModelFile(model.file()));
  if (EncodeGraph(graph) == model.graph()) return absl::OkStatus();
  return InputError(model.file(), " has another model than the job's 'graph'; remove that field");
}

}  // namespace

absl::StatusOr<const FirstWeightsSource::File*> FirstWeightsSource::Open(
    const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return &found->second;
  ASSIGN_OR_RETURN(const Path path, Fetch(location));
  ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(path));
  return &(files_[location] = {mapped, mapped.Sha256()});
}

absl::StatusOr<std::string> FirstWeightsSource::Add(const proto::Job& job, Graph graph) {
  const ChunkId first = std::exchange(end_, end_ + graph.layout.num_chunks());
  Model& model = models_.emplace(first, Model{std::move(graph), job.seed()}).first->second;
  const bool is_saved = job.model().init_from().empty();
  if (is_saved && job.model().file().empty()) return "";

  ASSIGN_OR_RETURN(model.file, Open(is_saved ? job.model().file() : job.model().init_from()));
  const MappedFile& file = model.file->mapped;
  if (is_saved) RETURN_IF_ERROR(CheckFileHasGraph(job.model()));
  absl::StatusOr<Pretrained> found =
      FindPretrained(model.graph, file.bytes(), job.model().new_head());
  if (!found.ok()) return Prefixed(file.path().string(), found.status());
  model.pretrained = *std::move(found);
  for (ChunkId chunk = first; chunk < end_; chunk = chunk + 1)
    RETURN_IF_ERROR(Make(chunk).status());

  if (is_saved) return model.file->sha256;
  std::vector<std::string> notes = model.pretrained.notes;
  if (IsTransformer(job.model())) {
    const std::string config = ReadFile(file.path().parent_path() / "config.json").value_or("");
    std::ranges::move(DifferencesFromConfig(job.model(), config), std::back_inserter(notes));
  }
  for (const std::string& note : notes) {
    if (std::ranges::count(notes_, "init_from: " + note) == 0)
      notes_.push_back("init_from: " + note);
  }
  return model.file->sha256;
}

absl::StatusOr<Payload> FirstWeightsSource::Make(ChunkId chunk) const {
  const auto& [first, model] = *std::prev(models_.upper_bound(chunk));
  absl::StatusOr<Payload> made =
      MakeChunk(model.graph, model.pretrained, model.seed, chunk - first.value());
  if (model.file == nullptr) return made;
  const MappedFile& file = model.file->mapped;
  if (chunk.value() % kChunksBetweenEvictions == 0) file.Evict();
  RETURN_IF_ERROR(file.CheckUnchanged());
  if (!made.ok()) return Prefixed(file.path().string(), made.status());
  return made;
}

}  // namespace tally
