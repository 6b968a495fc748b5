#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/files/mapped_file.h"
#include "model/graph.h"
#include "model/pretrained.h"
#include "proto/job.pb.h"

namespace tally {

// Where the first weights of a job file's models come from: a seed, or the file of `init_from`.
// They are made a chunk at a time, so no process need hold them all.
class FirstWeightsSource {
 public:
  // Adds the next of the job's models, and checks all that it takes from a file. Returns the hash
  // of that file, if any.
  absl::StatusOr<std::string> Add(const proto::Job& job, Graph graph);

  // For people: what was taken from files, and what was not.
  const std::vector<std::string>& notes() const { return notes_; }

  // `chunk` counts through all models. Thread-safe.
  absl::StatusOr<Payload> Make(ChunkId chunk) const;

 private:
  struct File {
    MappedFile mapped;
    std::string sha256;
  };
  struct Model {
    Graph graph;
    uint64_t seed;
    const File* file = nullptr;
    Pretrained pretrained;
  };

  absl::StatusOr<const File*> Open(const std::string& location);

  std::map<std::string, File> files_;  // A sweep's variants may share one.
  std::map<ChunkId, Model> models_;    // By their first chunk.
  ChunkId end_;
  std::vector<std::string> notes_;
};

}  // namespace tally
