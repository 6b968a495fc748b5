#include "job/model_file.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>

#include "absl/strings/escaping.h"
#include "common/base/errors.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/storage/location.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "job/data_rules.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr std::string_view kVersion = "1";
constexpr uint64_t kMaxHeader = 16 << 20;
// A job carries it, in base64.
constexpr size_t kMaxGraph = 2 << 20;
constexpr int kMaxNodes = 20'000;
constexpr std::string_view kChecksum = R"("sha256":")";
constexpr size_t kDigits = 64;

absl::Status Damaged() {
  return InputError("the file is damaged; copy it again, or write it again with tally.save_model");
}

// Fewer at the file's end.
std::string Take(std::istream& file, uint64_t count) {
  std::string bytes(count, '\0');
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  return bytes;
}

// It is that of the whole file, without its own digits. `start` has been taken, with the header.
bool HasItsChecksum(std::string_view start, std::istream& rest) {
  const size_t key = start.find(kChecksum);
  if (key == std::string_view::npos || start.size() - key < kChecksum.size() + kDigits)
    return false;
  const size_t at = key + kChecksum.size();
  Sha256Stream digest;
  digest.Add(start.substr(0, at));
  digest.Add(start.substr(at + kDigits));
  while (rest) digest.Add(Take(rest, 64 << 10));
  return digest.Finish() == start.substr(at, kDigits);
}

// An attribute of the first node, which brings the batch in.
Sizes SizesOf(const proto::Graph& graph, const char* name) {
  const auto& attributes = graph.nodes(0).attributes();
  return attributes.contains(name) ? attributes.at(name).ints() : Sizes();
}

}  // namespace

absl::StatusOr<proto::Graph> ParseModelFile(std::istream& file) {
  uint64_t length = 0;
  const std::string prefix = Take(file, sizeof length);
  std::memcpy(&length, prefix.data(), prefix.size());
  const std::string header = Take(file, length > kMaxHeader ? 0 : length);
  if (!header.starts_with('{') || header.find(R"("tally_model")") == std::string_view::npos) {
    return InputError(
        "this is not a saved model; write one with tally.save_model, or if it holds only weights, "
        "give it as 'init_from'");
  }
  const nlohmann::json json = nlohmann::json::parse(header, nullptr, /*allow_exceptions=*/false);
  const auto text = [&](const char* key) {
    const auto metadata = json.find("__metadata__");
    const bool has =
        metadata != json.end() && metadata->contains(key) && metadata->at(key).is_string();
    return has ? metadata->at(key).get<std::string>() : "";
  };
  if (const std::string version = text("tally_model"); !version.empty() && version != kVersion) {
    return InputError("the file has format ", Quoted(Printable(version.substr(0, 20))),
                      ", and this release of tally reads format ", kVersion, "; use a newer one");
  }
  proto::Graph graph;
  if (!HasItsChecksum(prefix + header, file) || !FromJson(text("graph"), graph).ok())
    return Damaged();
  if (graph.ByteSizeLong() > kMaxGraph ||
      std::max(graph.nodes_size(), graph.evaluation_nodes_size()) > kMaxNodes) {
    return InputError("its graph passes the limit of ", kMaxNodes, " nodes and ", Bytes(kMaxGraph),
                      "; train this model with job.run");
  }
  return graph;
}

absl::StatusOr<proto::Graph> ReadModelFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return InputError(FileError("read", path).message());
  absl::StatusOr<proto::Graph> graph = ParseModelFile(file);
  return graph.ok() ? graph : Prefixed(path.string(), graph.status());
}

std::string EncodeGraph(const proto::Graph& graph) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream text(&bytes);
    google::protobuf::io::CodedOutputStream stream(&text);
    stream.SetSerializationDeterministic(true);  // Its maps are in order.
    graph.SerializeToCodedStream(&stream);
  }
  return absl::Base64Escape(bytes);
}

absl::StatusOr<proto::Graph> DecodeGraph(std::string_view text) {
  std::string bytes;
  proto::Graph graph;
  if (absl::Base64Unescape(text, &bytes) && bytes.size() <= kMaxGraph &&
      graph.ParseFromString(bytes) && !graph.nodes().empty() && !SizesOf(graph, "shape").empty()) {
    return graph;
  }
  return FieldError("model.graph", "is damaged; remove it, and it is read from 'model.file'");
}

absl::Status ResolveModelFile(const std::filesystem::path& folder, proto::Model& model) {
  if (model.file().empty()) return absl::OkStatus();
  if (IsUrl(model.file()) || IsInBucket(model.file()))
    return FieldError("model.file", "cannot be a URL; download the file");
  RETURN_IF_ERROR(MakeAbsolute(folder, *model.mutable_file()));
  if (model.graph().empty()) {
    const absl::StatusOr<proto::Graph> graph = ReadModelFile(model.file());
    if (!graph.ok()) return Blame("model.file", graph.status());
    model.set_graph(EncodeGraph(*graph));
  }
  ASSIGN_OR_RETURN(const proto::Graph graph, DecodeGraph(model.graph()));
  const Sizes shape = SizesOf(graph, "shape");
  if (const Sizes vocabulary = SizesOf(graph, "vocabulary"); !vocabulary.empty()) {
    proto::Model::Preset& sizes = *model.mutable_preset();
    if (sizes.has_context() && sizes.context() != shape[0])
      return FieldError("model.preset.context", "the saved model has ", shape[0], "; remove it");
    sizes.set_context(shape[0]);
    sizes.set_vocabulary(vocabulary[0]);
    return absl::OkStatus();
  }
  if (model.has_preset()) return FieldError("model.file", "cannot go with 'preset'; remove one");
  if (model.input().empty()) *model.mutable_input() = shape;
  if (std::ranges::equal(model.input(), shape)) return absl::OkStatus();
  return FieldError("model.input", "the saved model takes ", ShapeText(shape),
                    "; remove this field, or save the model again");
}

}  // namespace tally
