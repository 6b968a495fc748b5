#include "server/coordinator/registrar.h"

#include <algorithm>
#include <memory>
#include <ranges>

#include "common/base/errors.h"
#include "common/protocol/wire.h"
#include "job/attached_plan.h"
#include "server/coordinator/checkpoints.h"

namespace tally {
namespace {

constexpr int64_t kChunksAtOnce = 8;
// A worker that sends no chunk for this many heartbeats makes way for the next.
constexpr int kMostSilentBeats = 20;

// A job that is done goes through its end again if a new worker is the first to register it with a
// new server 0. Its folder is not whole until it has.
bool AreDoneBefore(int stage, RunStore& first_stage) {
  return std::ranges::all_of(std::views::iota(0, stage), [&](int earlier) {
    return IsDone(first_stage.Stage(earlier).ReadOutcome());
  });
}

}  // namespace

absl::Status Registrar::OnHello(LinkId link, const proto::Hello& hello) {
  if (!hello.has_worker() && !hello.has_shard()) return Malformed("a Hello names no sender");
  proto::Hello checked = hello;
  if (hello.has_worker()) {
    if (!hello.worker().has_plan()) {
      return InputError("server 0 has no job; give it a JOB, or give this worker '-- PROGRAM'");
    }
    RETURN_IF_ERROR(ResolveProgram(*checked.mutable_worker()->mutable_plan()));
  }
  peers_[link] = std::move(checked);
  return absl::OkStatus();
}

absl::Status Registrar::OnMessage(LinkId link, Message message) {
  const proto::Header& header = message.header;
  if (header.has_leave()) out_.Close(link);
  // What else a shard says is of a generation that is over.
  if (header.has_pong() || peers_[link].has_shard()) return absl::OkStatus();
  if (!header.has_chunk()) return Unexpected(header);
  if (!upload_ || upload_->link != link) return absl::OkStatus();

  Range& missing = upload_->missing;
  if (missing.empty() || header.chunk().chunk() != missing.lo)
    return absl::OkStatus();  // A repeat.
  if (!upload_->open.job.plan.layout.FitsFirst(ChunkId(missing.lo), message.data.size()))
    return Malformed("a chunk does not fit the layout");
  upload_->silent_beats = 0;
  upload_->unwritten.Append(std::move(message.data));
  if (++missing.lo == missing.hi) Write();
  return absl::OkStatus();
}

void Registrar::OnLinkDown(LinkId link) {
  peers_.erase(link);
  if (upload_ && upload_->link == link) upload_.reset();
}

void Registrar::Heartbeat() {
  for (const auto& [link, unused] : peers_) out_.Send(link).mutable_ping();
  if (upload_ && !busy_ && ++upload_->silent_beats == kMostSilentBeats) out_.Close(upload_->link);
}

bool Registrar::has_worker() const {
  return std::ranges::any_of(peers_, [](const auto& peer) { return peer.second.has_worker(); });
}

void Registrar::Advance() {
  if (busy_ || upload_ || job_) return;
  const auto worker =
      std::ranges::find_if(peers_, [](const auto& peer) { return peer.second.has_worker(); });
  if (worker != peers_.end()) Open(worker->first, worker->second);
}

void Registrar::Open(LinkId link, const proto::Hello& hello) {
  busy_ = true;
  out_.Start(
      {TaskKind::kDisk, "open job"},
      [open = open_, &store = store_, stage = hello.stage(),
       plan = hello.worker().plan()]() mutable -> std::optional<absl::StatusOr<OpenJob>> {
        if (stage > 0 && !store.Stage(stage - 1).ReadModel(0).ok()) {
          return absl::DataLossError(absl::StrCat(
              "a worker's program is at its job ", stage + 1, ", but ", store.folder().string(),
              " lacks the one before; put that run's folder in its place, or, to train from the "
              "start, start all daemons again"));
        }
        if (!AreDoneBefore(stage, store)) return std::nullopt;
        store.Stage(stage).first_weights().Remove();
        return open(std::move(plan), stage);
      },
      // A worker that is part way through a run has no first weights any more.
      [this, link, has_weights = hello.run() == 0](std::optional<absl::StatusOr<OpenJob>> open) {
        busy_ = false;
        if (!open) return SendBackToFirstJob(link);
        if (!open->ok() || !(*open)->checkpoints.manifests.empty() || !has_weights) {
          job_ = std::move(open);
        } else if (peers_.contains(link)) {
          upload_ = {link, **std::move(open)};
          AskFrom(0);
        }
      });
}

void Registrar::SendBackToFirstJob(LinkId worker) {
  if (peers_.erase(worker) == 0) return;
  out_.SendEnd(worker, absl::AbortedError("server 0 was lost while it saved an earlier job of this "
                                          "program; start this worker again"));
  out_.Close(worker);
}

void Registrar::AskFrom(int64_t chunk) {
  PreparedJob& job = upload_->open.job;
  const Layout& layout = job.plan.layout;
  if (chunk < layout.num_first_chunks()) {
    upload_->missing = {chunk, std::min(chunk + kChunksAtOnce, layout.num_first_chunks())};
    return Encode(upload_->missing,
                  *out_.Send(upload_->link).mutable_first_weights_request()->mutable_chunks());
  }
  job.first_weights = [file = upload_->open.store->first_weights(),
                       layout = std::make_shared<Layout>(layout)](ChunkId id) {
    return file.Read(layout->FirstRangeOf(id));
  };
  job_ = std::move(std::exchange(upload_, std::nullopt)->open);
}

void Registrar::Write() {
  busy_ = true;
  out_.Start(
      {TaskKind::kDisk, "first weights"},
      [file = upload_->open.store->first_weights(),
       floats = std::exchange(upload_->unwritten, {})] {
        absl::Status status = file.Append(floats);
        if (!status.ok()) file.Remove();
        return status;
      },
      [this](const absl::Status& status) {
        busy_ = false;
        if (!status.ok()) {
          job_ = CannotWriteFirstCheckpoint(status);
        } else if (upload_) {
          AskFrom(upload_->missing.hi);
        }
      });
}

}  // namespace tally
