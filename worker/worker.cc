#include "worker/worker.h"

#include <utility>
#include <vector>

#include "common/errors.h"
#include "common/wire.h"

namespace tally {

void Worker::OnStarted() {
  hello_.set_protocol(kProtocol);
  hello_.mutable_worker()->set_name(options_.name);
  coordinator_ = std::make_unique<Uplink>(
      out(), "server 0", Peer{Peer::Role::kCoordinator, options_.coordinator}, options_.patience);
}

void Worker::OnTick() {
  coordinator_->OnTick();
  if (shards_) shards_->OnTick();
}

void Worker::OnLinkUp(LinkId link) {
  if (shards_) shards_->OnLinkUp(link);
  if (!coordinator_->Owns(link)) return;
  coordinator_->OnUp();
  *coordinator_->Send().mutable_hello() = hello_;
}

void Worker::OnLinkDown(LinkId link, const std::string& reason) {
  if (shards_) shards_->OnLinkDown(link, reason);
  if (!coordinator_->Owns(link)) return;
  coordinator_->OnDown(reason);
  welcomed_ = false;
  if (lanes_) lanes_->ForgetEvaluation();
}

absl::Status Worker::OnMessage(LinkId link, Message message) {
  if (!coordinator_->Owns(link)) {
    return shards_ ? shards_->OnMessage(link, std::move(message)) : absl::OkStatus();
  }
  coordinator_->OnHeard();
  const proto::Header& header = message.header;
  if (header.has_welcome()) return OnWelcome(header.welcome());
  if (header.has_lease() && lanes_) return lanes_->OnLease(header.lease());
  if (!header.has_end()) return Unexpected(header);
  out().Finish(Decode(header.end()));
  return absl::OkStatus();
}

void Worker::OnBadMessage(LinkId /*link*/, const absl::Status& error) {
  out().Finish(Prefixed("from a server", error));
}

void Worker::Advance() {
  if (lanes_ && failure_.ok()) lanes_->Advance(*shards_);
}

void Worker::OnEvaluated(Version version, int64_t slice, const Totals& totals) {
  if (!welcomed_) return;
  proto::SliceEvaluated& result = *coordinator_->Send().mutable_slice_evaluated();
  result.set_version(version.value());
  result.set_slice(slice);
  Encode(totals, *result.mutable_totals());
}

void Worker::OnJobFailed(const absl::Status& error) {
  if (!failure_.ok()) return;
  failure_ = error;
  Report();
}

absl::Status Worker::OnWelcome(const proto::Welcome& welcome) {
  if (welcome.generation() == 0 || welcome.servers().empty()) {
    return Malformed("a Welcome is incomplete");
  }
  welcomed_ = true;
  if (hello_.generation() != 0) {
    Report();
    return absl::OkStatus();
  }
  hello_.set_generation(welcome.generation());
  hello_.mutable_worker()->set_id(welcome.worker());
  out().Start(
      TaskKind::kCompute,
      [plan = welcome.plan(), &backend = backend_, capacity = options_.capacity] {
        return OpenWorkload(plan, backend, capacity);
      },
      [this, welcome](absl::StatusOr<std::unique_ptr<Workload>> workload) {
        if (!workload.ok()) return out().Finish(workload.status());
        OnOpened(*std::move(workload), welcome);
      });
  return absl::OkStatus();
}

void Worker::OnOpened(std::unique_ptr<Workload> workload, const proto::Welcome& welcome) {
  workload_ = std::move(workload);
  Lanes::Observer& observer = *this;
  lanes_ = std::make_unique<Lanes>(out(), *workload_, options_.shard_is_local, observer);
  std::vector<std::string> addresses(welcome.servers().begin(), welcome.servers().end());
  addresses[0] = options_.coordinator;
  shards_ = std::make_unique<ShardLinks>(out(), workload_->layout, addresses, hello_,
                                         options_.patience, *lanes_);
  if (!options_.shard_is_local) {
    out().Log(absl::StrCat("joined ", coordinator_->description(), " as worker ", welcome.worker(),
                           ", with ", Count(std::ssize(workload_->program.lanes), "lane")));
  }
  Report();
}

void Worker::Report() {
  if (!welcomed_ || !workload_) return;
  if (!failure_.ok()) return coordinator_->SendEnd(failure_);
  proto::Ready& ready = *coordinator_->Send().mutable_ready();
  ready.set_lanes(static_cast<int>(workload_->program.lanes.size()));
  ready.set_arithmetic(workload_->arithmetic);
}

}  // namespace tally
