#include "worker/worker.h"

#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "common/protocol/wire.h"

namespace tally {

void Worker::OnStarted() {
  hello_.set_protocol(kProtocol);
  if (attachment_) hello_.set_stage(attachment_->stage);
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
  model_ = ema_ = {};
}

void Worker::OnLinkDown(LinkId link, const std::string& reason) {
  if (shards_) shards_->OnLinkDown(link, reason);
  if (!coordinator_->Owns(link)) return;
  coordinator_->OnDown(reason);
  welcomed_ = false;
  if (scheduler_) scheduler_->ForgetEvaluation();
}

absl::Status Worker::OnMessage(LinkId link, Message message) {
  if (!coordinator_->Owns(link)) {
    return shards_ ? shards_->OnMessage(link, std::move(message)) : absl::OkStatus();
  }
  coordinator_->OnHeard();
  const proto::Header& header = message.header;
  if (header.has_welcome()) return OnWelcome(header.welcome());
  if (header.has_lease() && scheduler_) return scheduler_->OnLease(header.lease());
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
  if (header.has_first_weights_request()) {
    const std::vector<Payload>& weights = attachment_->first_weights;
    const Range chunks = Decode(header.first_weights_request().chunks());
    if (!Range{0, std::ssize(weights)}.Contains(chunks)) return Malformed("there is no such chunk");
    for (int64_t id = chunks.lo; id < chunks.hi; ++id)
      Encode(Version(0), ChunkId(id), *coordinator_->Send(weights[id]).mutable_chunk());
  } else if (header.has_export_piece()) {
    const proto::ExportPiece& piece = header.export_piece();
    Download& file = piece.ema() ? ema_ : model_;
    const bool is_repeat = std::cmp_not_equal(piece.offset(), file.data.size());
    if (!is_repeat) file.data.Append(std::move(message.data));
    file.bytes = piece.file_bytes();
  } else if (header.has_result() && !model_.data.empty() && model_.is_whole() && ema_.is_whole()) {
    attachment_->on_result(header.result(), model_.data, ema_.data);
  } else {
    return scheduler_ ? ForHooks(std::move(message)) : Unexpected(header);
  }
  return absl::OkStatus();
}

absl::Status Worker::ForHooks(Message message) {
  const proto::Header& header = message.header;
  HookRunner& hooks = scheduler_->hooks();
  if (header.has_slice_evaluated()) {
    hooks.OnOutputs(header.slice_evaluated(), std::move(message.data));
  } else if (header.has_decision()) {
    hooks.OnDecision(header.decision());
  } else {
    return header.has_run_hooks() ? hooks.OnRequest(header.run_hooks()) : Unexpected(header);
  }
  return absl::OkStatus();
}

void Worker::OnBadMessage(LinkId /*link*/, const absl::Status& error) {
  out().Finish(Prefixed("from a server", error));
}

void Worker::Advance() {
  if (!scheduler_ || !failure_.ok()) return;
  ReportNewWarnings();
  scheduler_->Advance(*shards_);
}

void Worker::OnEvaluated(WeightsId weights, int part, int64_t slice, Evaluated evaluated) {
  if (!welcomed_) return;
  ReportNewWarnings();
  proto::SliceEvaluated& result =
      *coordinator_->Send(std::move(evaluated.outputs)).mutable_slice_evaluated();
  result.set_version(weights.version.value());
  result.set_ema(weights.ema);
  result.set_part(part);
  result.set_slice(slice);
  Encode(evaluated.totals, *result.mutable_totals());
}

void Worker::OnDecided(const proto::Decision& decision) {
  if (welcomed_) *coordinator_->Send().mutable_decision() = decision;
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
  const bool is_rollback = welcome.generation() != hello_.generation() && scheduler_;
  welcome_ = welcome;
  hello_.set_generation(welcome.generation());
  hello_.set_run(welcome.run());
  hello_.mutable_worker()->set_id(welcome.worker());
  if (is_rollback) {
    out().Log("the servers have gone back to a checkpoint");
    scheduler_->RollBack();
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
  SliceRunner::Observer& observer = *this;
  scheduler_ = std::make_unique<Scheduler>(out(), *workload_, !is_remote, observer);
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
  shards_ = std::make_unique<ShardLinks>(out(), workload_->plan.layout, workload_->narrow,
                                         addresses, hello_, options_.patience, *scheduler_);
}

void Worker::OnPing(const proto::Ping& ping) {
  proto::Pong& pong = *coordinator_->Send().mutable_pong();
  pong.set_number(ping.number());
  if (!scheduler_) return;
  scheduler_->Report(*pong.mutable_worker());
  pong.mutable_worker()->set_cut_off(!shards_->all_up());
}

void Worker::Report() {
  if (!welcomed_) return;
  if (!failure_.ok()) return coordinator_->SendEnd(failure_);
  if (!workload_) return;
  proto::Ready& ready = *coordinator_->Send().mutable_ready();
  ready.set_lanes(workload_->lanes);
  ready.mutable_determinism_warnings()->Add(workload_->determinism_warnings.begin(),
                                            workload_->determinism_warnings.end());
  ready.set_shows_output(attachment_ && attachment_->shows_output);
  ready.set_seconds(absl::ToDoubleSeconds(opening_));
  *ready.mutable_arithmetic() = workload_->arithmetic;
}

void Worker::ReportNewWarnings() {
  if (!workload_->take_warnings) return;
  for (std::string& warning : workload_->take_warnings()) {
    workload_->determinism_warnings.push_back(std::move(warning));
    Report();
  }
}

}  // namespace tally
