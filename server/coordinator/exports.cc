#include "server/coordinator/exports.h"

#include <utility>

namespace tally {
namespace {

constexpr size_t kBytesPerMessage = size_t{1} << 20;
constexpr absl::Duration kLongestStall = absl::Seconds(10);

}  // namespace

void Exports::Forget(LinkId client) {
  waiting_.erase(client);
  transfers_.erase(client);
  if (snapshot_ && transfers_.empty()) reader_.Unpin(*std::exchange(snapshot_, std::nullopt));
}

void Exports::End(LinkId link, const absl::Status& error) {
  out_.SendEnd(link, error);
  out_.Close(link);
  Forget(link);
}

void Exports::Refuse(const absl::Status& error) {
  while (!waiting_.empty()) End(waiting_.begin()->first, error);
  while (!transfers_.empty()) End(transfers_.begin()->first, error);
}

void Exports::SendSnapshot(const PinnedModel& model) {
  snapshot_ = model.snapshot;
  for (const auto& [client, part] : std::exchange(waiting_, {})) {
    const Handle transfer = Start({client, part, model.versions[part]});
    reader_.Open(model.snapshot, part, [this, transfer](SnapshotReader::Encoder encoder) {
      transfer->encoder = std::move(encoder);
      if (IsWanted(transfer)) ReadSnapshot(transfer);
    });
  }
}

void Exports::Abandon() {
  for (const auto& [client, transfer] : std::map(transfers_)) {
    if (transfer->pieces > 0) {
      End(client, absl::UnavailableError("a server was lost during the export; try again"));
    } else {
      Forget(client);
      Add(client, transfer->part);
    }
  }
}

void Exports::DropStalled(bool job_waits) {
  if (!snapshot_ || (!job_waits && waiting_.empty())) return;
  for (const auto& [client, transfer] : std::map(transfers_)) {
    if (out_.now() - transfer->blocked_since < kLongestStall) continue;
    End(client, absl::UnavailableError(absl::StrCat("the export stood still for ",
                                                    absl::FormatDuration(kLongestStall),
                                                    " while others waited for it; try again")));
  }
}

void Exports::SendSaved(absl::Span<const Version> versions) {
  for (const auto& [client, part] : std::exchange(waiting_, {}))
    ReadSaved(Start({client, part, versions[part]}));
}

Exports::Handle Exports::Start(Transfer transfer) {
  const LinkId link = transfer.link;
  return transfers_[link] = std::make_shared<Transfer>(std::move(transfer));
}

bool Exports::IsWanted(const Handle& transfer) const {
  const auto found = transfers_.find(transfer->link);
  return found != transfers_.end() && found->second == transfer;
}

void Exports::ReadSnapshot(const Handle& transfer) {
  const auto encode = [this, transfer](std::vector<Payload> chunks) {
    out_.Start(
        {TaskKind::kCompute, "export"},
        [encoder = transfer->encoder, piece = transfer->pieces, chunks = std::move(chunks)] {
          return encoder->Encode(piece, chunks);
        },
        [this, transfer](const Payload& piece) {
          if (IsWanted(transfer)) Send(transfer, piece, transfer->encoder->file_bytes());
        });
  };
  reader_.Read(*snapshot_, transfer->part, *transfer->encoder, transfer->pieces, encode);
}

void Exports::ReadSaved(const Handle& transfer) {
  out_.Start(
      {TaskKind::kDisk, "export"},
      [&store = store_, name = plan_.parts[transfer->part].name, offset = transfer->bytes] {
        return store.Variant(name).ReadModel(offset);
      },
      [this, transfer](const absl::StatusOr<RunStore::ModelPiece>& piece) {
        if (!IsWanted(transfer)) return;
        piece.ok() ? Send(transfer, piece->data, piece->file_bytes)
                   : End(transfer->link, piece.status());
      });
}

void Exports::Send(const Handle& transfer, const Payload& piece, int64_t file_bytes) {
  const LinkId link = transfer->link;
  proto::ExportPiece label;
  label.set_version(transfer->version.value());
  label.set_file_bytes(file_bytes);
  label.set_offset(transfer->bytes);
  SendPiece(out_, link, label, piece);
  ++transfer->pieces;
  transfer->bytes += static_cast<int64_t>(piece.size());
  transfer->blocked_since = last_sent_at_ = out_.now();
  if (transfer->bytes >= file_bytes) {
    out_.Close(link);
    return Forget(link);
  }
  out_.WhenSent(link, [this, transfer] {
    if (!IsWanted(transfer)) return;
    transfer->blocked_since = absl::InfiniteFuture();
    transfer->encoder ? ReadSnapshot(transfer) : ReadSaved(transfer);
  });
}

void SendPiece(Outbox& out, LinkId link, const proto::ExportPiece& label, const Payload& piece) {
  for (size_t at = 0; at < piece.size(); at += kBytesPerMessage) {
    proto::ExportPiece& own =
        *out.Send(link, piece.Subcord(at, kBytesPerMessage)).mutable_export_piece() = label;
    own.set_offset(label.offset() + static_cast<int64_t>(at));
  }
}

}  // namespace tally
