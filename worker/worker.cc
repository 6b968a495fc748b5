#include "worker/worker.h"

#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "common/protocol/wire.h"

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

void Worker::OnInterrupted() {
  // The end of its links is all the notice that the others need.
  out().Finish(absl::CancelledError("interrupted; other workers take this one's slices"));
}

void Worker::OnLinkUp(LinkId link) {
  if (shards_) shards_->OnLinkUp(link);
  if (!coordinator_->Owns(link)) return;
  coordinator_->OnUp();
  proto::Hello& hello = *coordinator_->Send().mutable_hello() = hello_;
  if (attachment_) *hello.mutable_worker()->mutable_plan() = attachment_->plan;
  model_.clear();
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
  if (header.has_ping()) {
    OnPing(header.ping());
  } else if (header.has_end()) {
    out().Finish(Decode(header.end()));
  } else {
    return attachment_ ? ForAttachment(std::move(message)) : Unexpected(header);
  }
  return absl::OkStatus();
}

absl::Status Worker::ForAttachment(Message message) {
  const proto::Header& header = message.header;
  const ChunkId next(std::ssize(model_));
  if (header.has_first_weights_request()) {
    ChunkId id;
    for (const Payload& chunk : attachment_->first_weights) {
      Encode(Version(0), std::exchange(id, id + 1), *coordinator_->Send(chunk).mutable_chunk());
    }
  } else if (header.has_chunk() && workload_) {
    if (ChunkId(header.chunk().chunk()) != next) return absl::OkStatus();  // A repeat.
    if (!workload_->layout.Fits(next, message.data.size()))
      return Malformed("a chunk does not fit the layout");
    model_.push_back(std::move(message.data));
  } else if (header.has_result() && workload_ && next.value() == workload_->layout.num_chunks()) {
    attachment_->on_result(header.result(), model_);
  } else {
    return Unexpected(header);
  }
  return absl::OkStatus();
}

void Worker::OnBadMessage(LinkId /*link*/, const absl::Status& error) {
  out().Finish(Prefixed("from a server", error));
}

void Worker::Advance() {
  if (!lanes_ || !failure_.ok()) return;
  ReportNewWarnings();
  lanes_->Advance(*shards_);
}

void Worker::OnEvaluated(Version version, int part, int64_t slice, const Totals& totals) {
  if (!welcomed_) return;
  ReportNewWarnings();
  proto::SliceEvaluated& result = *coordinator_->Send().mutable_slice_evaluated();
  result.set_version(version.value());
  result.set_part(part);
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
  const bool is_first = hello_.generation() == 0;
  if (!is_first && welcome.plan().SerializeAsString() != welcome_.plan().SerializeAsString()) {
    return absl::FailedPreconditionError("the job has changed; start this worker again");
  }
  const bool is_rollback = welcome.generation() != hello_.generation() && lanes_;
  welcome_ = welcome;
  hello_.set_generation(welcome.generation());
  hello_.set_run(welcome.run());
  hello_.mutable_worker()->set_id(welcome.worker());
  if (is_rollback) {
    out().Log("the servers have gone back to a checkpoint");
    lanes_->RollBack();
    shards_->Close();
    DialShards();
  }
  if (!std::exchange(welcomed_, true)) Report();
  if (!is_first) return absl::OkStatus();

  auto opened = [this, start = now()](absl::StatusOr<std::unique_ptr<Workload>> workload) {
    opening_ = now() - start;
    OnOpened(std::move(workload));
  };
  if (attachment_) {
    attachment_->first_weights.clear();  // They are in a checkpoint by now.
    out().Start({TaskKind::kCompute, "open job"}, attachment_->open, opened);
  } else {
    out().Start(
        {TaskKind::kCompute, "open job"},
        [plan = welcome.plan(), backend = backend_, capacity = options_.capacity,
         shards = options_.shards] { return OpenWorkload(plan, *backend, capacity, shards); },
        opened);
  }
  return absl::OkStatus();
}

void Worker::OnOpened(absl::StatusOr<std::unique_ptr<Workload>> workload) {
  if (!workload.ok()) {
    const bool tells = attachment_ && IsFaultOfTheJob(workload.status());
    return tells ? OnJobFailed(workload.status()) : out().Finish(workload.status());
  }
  workload_ = *std::move(workload);
  for (const Workload::Part& part : workload_->parts) {
    for (const std::string& warning : part.compiled.warnings) out().Log("warning: " + warning);
  }
  const bool is_remote = options_.shards == ShardPlace::kRemote;
  Lanes::Observer& observer = *this;
  lanes_ = std::make_unique<Lanes>(out(), *workload_, !is_remote, observer);
  DialShards();
  if (is_remote) {
    out().Log(absl::StrCat("joined ", coordinator_->description(), " as worker ", welcome_.worker(),
                           ", with ", Count(workload_->lanes, "lane")));
  }
  Report();
}

void Worker::DialShards() {
  std::vector<std::string> addresses(welcome_.servers().begin(), welcome_.servers().end());
  addresses[0] = options_.coordinator;
  shards_ = std::make_unique<ShardLinks>(out(), workload_->layout, workload_->narrow, addresses,
                                         hello_, options_.patience, *lanes_);
}

void Worker::OnPing(const proto::Ping& ping) {
  proto::Pong& pong = *coordinator_->Send().mutable_pong();
  pong.set_number(ping.number());
  if (!lanes_) return;
  lanes_->Report(*pong.mutable_worker());
  pong.mutable_worker()->set_cut_off(!shards_->all_up());
}

void Worker::Report() {
  if (!welcomed_) return;
  if (!failure_.ok()) return coordinator_->SendEnd(failure_);
  if (!workload_) return;
  proto::Ready& ready = *coordinator_->Send().mutable_ready();
  ready.set_lanes(workload_->lanes);
  ready.mutable_determinism_warnings()->Add(workload_->warnings.begin(), workload_->warnings.end());
  ready.set_shows_output(attachment_ && attachment_->shows_output);
  ready.set_seconds(absl::ToDoubleSeconds(opening_));
  *ready.mutable_arithmetic() = workload_->arithmetic;
}

void Worker::ReportNewWarnings() {
  if (!workload_->take_warnings) return;
  for (std::string& warning : workload_->take_warnings()) {
    workload_->warnings.push_back(std::move(warning));
    Report();
  }
}

}  // namespace tally
