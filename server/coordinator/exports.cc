#include "server/coordinator/exports.h"

#include <utility>

#include "common/numbers/safetensors.h"
#include "common/protocol/wire.h"

namespace tally {
namespace {

constexpr size_t kPiece = size_t{1} << 20;

}  // namespace

absl::Span<const Payload> Exports::Model::ChunksOf(const Layout& layout, int part) const {
  const Range own = layout.parts()[part].chunks;
  return absl::MakeSpan(chunks).subspan(own.lo, own.size());
}

Payload Exports::Model::FileOf(const Layout& layout, int part) const {
  return EncodeSafetensors(layout.PartAlone(part), ChunksOf(layout, part));
}

void Exports::Gather(Version label, std::vector<Version> versions) {
  label_ = label;
  missing_ = layout_.num_chunks();
  model_ = {std::move(versions), std::vector<Payload>(missing_)};
}

absl::Status Exports::OnChunk(const proto::Chunk& label, const Payload& data) {
  if (!layout_.Fits(ChunkId(label.chunk()), data.size())) {
    return Malformed("a chunk does not fit the layout");
  }
  if (gathering() && label_ == Version(label.version()) && model_.chunks[label.chunk()].empty()) {
    model_.chunks[label.chunk()] = data;
    --missing_;
  }
  return absl::OkStatus();
}

std::optional<Exports::Model> Exports::TakeModel() {
  if (!gathering() || missing_ > 0) return std::nullopt;
  return std::exchange(model_, {});
}

void Exports::Send(const Model& model) {
  for (const auto& [client, part] : std::exchange(clients_, {})) {
    const Payload file = model.FileOf(layout_, part);
    for (size_t at = 0; at < file.size(); at += kPiece) {
      proto::ExportPiece& piece =
          *out_.Send(client, file.Subcord(at, kPiece)).mutable_export_piece();
      piece.set_version(model.versions[part].value());
      piece.set_file_bytes(static_cast<int64_t>(file.size()));
    }
    out_.Close(client);
  }
}

void Exports::Refuse(const absl::Status& error) {
  for (const auto& [client, part] : std::exchange(clients_, {})) {
    out_.SendEnd(client, error);
    out_.Close(client);
  }
}

}  // namespace tally
