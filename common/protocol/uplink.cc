#include "common/protocol/uplink.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tally {
namespace {

// Shorter than the time for which a finished server 0 still answers.
constexpr absl::Duration kLongestPause = absl::Milliseconds(500);
constexpr absl::Duration kShortestPause = absl::Milliseconds(20);

// A break that heals at once is not worth a line, and neither is every attempt.
constexpr absl::Duration kFirstReport = absl::Milliseconds(500);
constexpr absl::Duration kReportEvery = absl::Seconds(30);

// Counting checks, and not time, forgives a silence in which this process itself stood still.
constexpr absl::Duration kCheckEvery = absl::Seconds(1);
constexpr int kSilentChecks = 4;

}  // namespace

Uplink::Uplink(Outbox& out, std::string_view name, Peer peer, absl::Duration patience)
    : out_(&out),
      peer_(std::move(peer)),
      description_(absl::StrCat(name, " at ", peer_.address)),
      patience_(patience),
      link_(out.Dial(peer_)),
      lost_since_(out.now()),
      report_at_(out.now() + kFirstReport) {
  out.WakeAt(out.now() + patience);
}

void Uplink::OnUp() {
  up_ = true;
  silent_checks_ = 0;
  if (peer_.role == Peer::Role::kCoordinator && peer_.address != Peer::kThisProcess) CheckSilence();
}

void Uplink::OnHeard() {
  lost_since_.reset();
  silent_checks_ = 0;
}

void Uplink::CheckSilence() {
  check_at_ = absl::InfiniteFuture();
  if (silent_checks_++ == kSilentChecks) return Close();
  check_at_ = out_->now() + kCheckEvery;
  out_->WakeAt(check_at_);
}

void Uplink::OnDown(const std::string& reason) {
  const absl::Time now = out_->now();
  up_ = false;
  last_reason_ = silent_checks_ > kSilentChecks ? "it fell silent" : reason;
  silent_checks_ = 0;
  if (!lost_since_) {
    lost_since_ = now;
    report_at_ = now + kFirstReport;
    out_->WakeAt(now + patience_);
  }
  if (now >= report_at_) {
    out_->Log(absl::StrCat("waiting for ", description_, " (", last_reason_, ")"));
    report_at_ = now + kReportEvery;
  }
  redial_at_ = now + std::clamp((now - *lost_since_) / 4, kShortestPause, kLongestPause);
  out_->WakeAt(redial_at_);
}

void Uplink::OnTick() {
  if (up_ && out_->now() >= check_at_) CheckSilence();
  if (up_ || !lost_since_) return;
  if (out_->now() >= *lost_since_ + patience_) {
    out_->Finish(absl::UnavailableError(absl::StrCat(
        "could not reach ", description_, " for ", absl::FormatDuration(patience_), " (",
        last_reason_, "); check that it runs and that the address is right, or raise --patience")));
  } else if (out_->now() >= redial_at_) {
    redial_at_ = absl::InfiniteFuture();
    link_ = out_->Dial(peer_);
  }
}

}  // namespace tally
