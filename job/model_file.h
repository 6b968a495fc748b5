// The files that tally.save_model writes. docs/capture.md has their format.

#pragma once

#include <filesystem>
#include <istream>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/graph.pb.h"
#include "proto/job.pb.h"

namespace tally {

// Checks the file's version and its checksum. Whether the graph is a right one is for its reader.
absl::StatusOr<proto::Graph> ParseModelFile(std::istream& file);
absl::StatusOr<proto::Graph> ReadModelFile(const std::filesystem::path& path);

// As a job's `model.graph` has it.
std::string EncodeGraph(const proto::Graph& graph);
absl::StatusOr<proto::Graph> DecodeGraph(std::string_view text);

// If the model has a `file`, whose path starts from `folder`: fills in what proto/job.proto says.
// It reads the file only if there is no `graph` yet.
absl::Status ResolveModelFile(const std::filesystem::path& folder, proto::Model& model);

}  // namespace tally
