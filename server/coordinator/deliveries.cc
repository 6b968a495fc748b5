#include "server/coordinator/deliveries.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/base/errors.h"
#include "server/coordinator/exports.h"

namespace tally {
namespace {

// A safetensors file begins with the length of the rest of its header.
int64_t HeaderBytesOf(const Payload& start) {
  uint32_t length = 0;
  std::string(start.Subcord(0, sizeof length))
      .copy(reinterpret_cast<char*>(&length), sizeof length);
  return int64_t{sizeof(uint64_t)} + length;
}

}  // namespace

void Deliveries::Start(LinkId worker, RunStore& store, ProgramResult result) {
  workers_.insert(worker);
  last_sent_at_ = out_.now();
  Read({worker, &store, std::move(result.message), result.has_ema, result.tensor_bytes});
}

void Deliveries::CatchUp(LinkId worker, RunStore& first_stage, const proto::Hello& hello) {
  workers_.insert(worker);
  out_.Start(
      {TaskKind::kDisk, "read result"},
      [&first_stage, hello] {
        RunStore& store = first_stage.Stage(hello.stage());
        return std::pair(&store, ReadProgramResult(store, hello.worker().plan()));
      },
      [this, worker](std::pair<RunStore*, absl::StatusOr<ProgramResult>> read) {
        if (!Has(worker)) return;
        read.second.ok() ? Start(worker, *read.first, *std::move(read.second))
                         : out_.SendEnd(worker, read.second.status());
      });
}

void Deliveries::Read(Transfer transfer) {
  if (!Has(transfer.worker)) return;
  const auto read = [&store = *transfer.store, ema = transfer.ema, offset = transfer.offset] {
    return store.ReadModel(offset, ema ? RunStore::kEmaModel : RunStore::kModel);
  };
  out_.Start({TaskKind::kDisk, "export"}, read,
             [this, transfer = std::move(transfer)](
                 const absl::StatusOr<RunStore::ModelPiece>& piece) mutable {
               piece.ok() ? Send(std::move(transfer), *piece)
                          : out_.SendEnd(transfer.worker, piece.status());
             });
}

void Deliveries::Send(Transfer transfer, RunStore::ModelPiece piece) {
  if (transfer.tensor_bytes) {
    if (transfer.offset == 0) transfer.header_bytes = HeaderBytesOf(piece.data);
    piece.file_bytes = std::min(piece.file_bytes, transfer.header_bytes + *transfer.tensor_bytes);
    piece.data = piece.data.Subcord(0, piece.file_bytes - transfer.offset);
  }
  const LinkId worker = transfer.worker;
  proto::ExportPiece label;
  label.set_file_bytes(piece.file_bytes);
  label.set_offset(transfer.offset);
  label.set_ema(transfer.ema);
  SendPiece(out_, worker, label, piece.data);
  last_sent_at_ = out_.now();
  transfer.offset += static_cast<int64_t>(piece.data.size());
  if (transfer.offset >= piece.file_bytes) {
    if (!std::exchange(transfer.ema, false)) {
      *out_.Send(worker).mutable_result() = std::move(transfer.result);
      return out_.SendEnd(worker, absl::OkStatus());
    }
    transfer.offset = 0;
  }
  out_.WhenSent(worker, [this, transfer = std::move(transfer)] { Read(transfer); });
}

}  // namespace tally
