#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/files.h"
#include "common/numbers/layout.h"
#include "data/table/id_array.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// Where the examples to predict on are.
struct QueryFile {
  Path path;                 // A table, an array, a text, an image, or a folder of images.
  std::string array;         // Its name, in an archive.
  proto::Data::Split table;  // How a table is saved: `decimal`, `header`, `encoding` and `sheet`.
};

class QuerySink {
 public:
  virtual ~QuerySink() = default;
  // *Keys* tell people which example is which. This comes first, with their names.
  virtual absl::Status Begin(const std::vector<std::string>& key_names) = 0;
  // Comes just before Add, if the model has embedding tables.
  virtual void AddIds(const ExampleIds& /*ids*/) {}
  // A language model's inputs are tokens, and then padding.
  virtual absl::Status Add(std::vector<std::string> keys, absl::Span<const float> inputs) = 0;
};

// The model's input, if image files can give it.
absl::StatusOr<Shape> ImageShapeOf(const proto::Job& job);

// Adds a warning if either these inputs or those of training were 8-bit, but not both.
void NoteOtherScale(bool has_bytes, const proto::Preprocessing& preprocessing,
                    std::vector<std::string>& notes);

// Prepares examples that have no target, as the job prepared those that it evaluated. Returns
// notes for people.
absl::StatusOr<std::vector<std::string>> ReadQueries(const QueryFile& file, const proto::Job& job,
                                                     const proto::Preprocessing& preprocessing,
                                                     QuerySink& sink);

}  // namespace tally
