#include "server/exports.h"

#include <utility>

#include "common/safetensors.h"
#include "common/wire.h"

namespace tally {
namespace {

constexpr size_t kPiece = size_t{1} << 20;

}  // namespace

void Exports::Gather(Version version) {
  version_ = version;
  missing_ = layout_.num_chunks();
  chunks_.assign(missing_, {});
}

absl::Status Exports::OnChunk(const proto::Chunk& label, const Payload& data) {
  if (!layout_.Fits(ChunkId(label.chunk()), data.size())) {
    return Malformed("a chunk does not fit the layout");
  }
  if (gathering() && version_ == Version(label.version()) && chunks_[label.chunk()].empty()) {
    chunks_[label.chunk()] = data;
    --missing_;
  }
  return absl::OkStatus();
}

std::optional<Exports::Model> Exports::TakeModel() {
  if (!gathering() || missing_ > 0) return std::nullopt;
  return Model{version_, EncodeSafetensors(layout_, std::exchange(chunks_, {}))};
}

void Exports::Send(const Model& model) {
  for (const LinkId client : std::exchange(clients_, {})) {
    for (size_t at = 0; at < model.file.size(); at += kPiece) {
      proto::ExportPiece& piece =
          *out_.Send(client, model.file.Subcord(at, kPiece)).mutable_export_piece();
      piece.set_version(model.version.value());
      piece.set_file_bytes(static_cast<int64_t>(model.file.size()));
    }
    out_.Close(client);
  }
}

void Exports::Refuse(const absl::Status& error) {
  for (const LinkId client : std::exchange(clients_, {})) {
    out_.SendEnd(client, error);
    out_.Close(client);
  }
}

}  // namespace tally
