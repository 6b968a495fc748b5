#include "server/coordinator/registrar.h"

#include "common/base/errors.h"
#include "common/protocol/plan.h"
#include "common/protocol/wire.h"
#include "job/attached_plan.h"

namespace tally {
namespace {

// A worker that sends no chunk for this many heartbeats makes way for the next.
constexpr int kMostSilentBeats = 20;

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
  guests_[link] = std::move(checked);
  return absl::OkStatus();
}

absl::Status Registrar::OnMessage(LinkId link, Message message) {
  const proto::Header& header = message.header;
  if (header.has_leave()) out_.Close(link);
  // What else a shard says is of a generation that is over.
  if (header.has_pong() || guests_[link].has_shard()) return absl::OkStatus();
  if (!header.has_chunk()) return Unexpected(header);
  if (!enrolment_ || enrolment_->link != link) return absl::OkStatus();
  auto& [unused, layout, weights, silent_beats] = *enrolment_;
  const ChunkId next(std::ssize(weights));
  if (ChunkId(header.chunk().chunk()) != next) return absl::OkStatus();  // A repeat.
  if (!layout.Fits(next, message.data.size())) {
    return Malformed("a chunk does not fit the layout");
  }
  silent_beats = 0;
  weights.push_back(std::move(message.data));
  if (std::ssize(weights) == layout.num_chunks())
    Open(guests_[link].worker().plan(), std::move(weights));
  return absl::OkStatus();
}

void Registrar::OnLinkDown(LinkId link) {
  guests_.erase(link);
  if (enrolment_ && enrolment_->link == link) enrolment_.reset();
}

void Registrar::Heartbeat() {
  for (const auto& [link, unused] : guests_) out_.Send(link).mutable_ping();
  if (enrolment_ && ++enrolment_->silent_beats == kMostSilentBeats) out_.Close(enrolment_->link);
}

void Registrar::Advance() {
  for (const auto& [link, hello] : guests_) {
    if (opening_ || enrolment_) return;
    if (!hello.has_worker()) continue;
    if (hello.run() != 0) return Open(hello.worker().plan(), {});
    enrolment_ = {link, *Layout::Parse(hello.worker().plan().layout())};
    out_.Send(link).mutable_first_weights_request();
  }
}

void Registrar::Open(proto::Plan plan, std::vector<Payload> weights) {
  opening_ = true;
  enrolment_.reset();
  out_.Start(
      {TaskKind::kDisk, "open job"},
      [open = open_, plan = std::move(plan), weights = std::move(weights)]() mutable {
        return open(std::move(plan), std::move(weights));
      },
      [this](absl::StatusOr<OpenJob> job) { job_ = std::move(job); });
}

}  // namespace tally
